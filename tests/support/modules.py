"""Short modules in KernelBench's convention."""

MODULE = """\
import torch
from torch import nn
{top}
class {kind}(nn.Module):
    def __init__(self):
        super().__init__()
        {init}
    def forward(self, x, *others):
        return {forward}
def get_inputs():
    return [{inputs}]
def get_init_inputs():
    return []
"""


def write_module(
    folder, top="", init="", forward="x", inputs="torch.rand(3, 4)", name="module.py", kind="Model"
):
    path = folder / name
    path.write_text(MODULE.format(top=top, kind=kind, init=init, forward=forward, inputs=inputs))
    return path
