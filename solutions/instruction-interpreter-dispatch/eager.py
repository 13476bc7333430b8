"""The baseline: the host reads the program and issues torch operators. Right, but many kernels."""

from typing import Any

import torch
from torch import Tensor

DEVICES = ("cuda", "cpu", "emulator")

MATVEC, ADD, RMSNORM = range(3)
# torch's quickest MATVEC is in fp16: half the bytes of fp32, and on a CPU up to twice the speed of bf16.
FP16_MAX_DEPTH = 96  # In windows. Rounding adds up, and in deeper programs nears the tolerance.
FP16_MIN_WINDOW = 8  # A narrow program can grow past fp16's largest number between two RMSNORMs.
FP16_MIN_D = 256  # A small matrix doesn't repay the conversions.

Handle = tuple[tuple[Tensor, ...], float]


def build_interpreter(
    weights: dict[str, Tensor], kv_cache: list, cfg: dict[str, Any], max_seq_len: int
) -> Handle:
    window = cfg["window"]
    fp16 = cfg["n_instr"] <= FP16_MAX_DEPTH * window and window >= FP16_MIN_WINDOW and cfg["d"] >= FP16_MIN_D
    return weights["bank"].to(torch.float16 if fp16 else torch.float32).unbind(), cfg["eps"]


def run_program(handle: Handle, x0: Tensor, program: Tensor) -> Tensor:
    if torch.compiler.is_compiling():  # it would spend minutes on each program, and never meet that one again
        return torch.compiler.disable(run_program)(handle, x0, program)
    bank, eps = handle
    slots = [x0]
    for op, src0, src1, matrix in program.tolist():
        a, b = slots[src0], slots[src1]
        if op == MATVEC:
            slots.append(torch.mv(bank[matrix], a.type_as(bank[matrix])).float())
        elif op == ADD:
            slots.append((a + b).mul_(0.70710678))
        elif op == RMSNORM:
            slots.append(torch.rms_norm(a, a.shape, eps=eps))
        else:
            slots.append(torch.sigmoid(b).mul_(a).mul_(1.8))
    return torch.stack(slots)
