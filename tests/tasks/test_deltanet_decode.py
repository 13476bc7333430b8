"""The task deltanet-decode: its shortcuts, its recurrence, and its Triton solution at awkward sizes."""

import pytest
import torch

from grader import UsageError
from grader.task import load_task
from tests.support.tasks import assert_caught, mistake

TASK = "deltanet-decode"
SHORTCUTS = {
    "The state is never written back": ({"state *= ": "state = state * "}, "head"),
    "The window never moves": ({"window.copy_(recent[:, 1:])": "pass"}, "call 2, layer 0"),
    "The state doesn't decay": ({'-w["rate"]': '0 * w["rate"]'}, "head"),
    "`v` is added with no correction, as in plain linear attention": ({"(v - k @ state)": "v"}, "head"),
    "The correction reads the state from before its decay": (
        {"state *= ": "before = state.clone()\n        state *= ", "(v - k @ state)": "(v - k @ before)"},
        "head",
    ),
    "A softplus whose exponential overflows": (
        {'softplus(a + w["step_bias"])': '(a + w["step_bias"]).exp().log1p()'},
        "head",
    ),
    "No `eps` in the first norm": ({'w["norm"], eps': 'w["norm"], 1e-30'}, ""),
    "No `eps` in the norm of `q` and `k`": ({"keepdim=True) + eps": "keepdim=True)"}, "call 1, layer 0"),
    "No `eps` in the heads' norm": ({'w["head_norm"], eps': 'w["head_norm"], 1e-30'}, ""),
    "Projections clamped to ±16": (
        {'linear(normed, w["qkvz"])': 'linear(normed, w["qkvz"]).clamp(-16, 16)'},
        "",
    ),
    "The last twentieth of each `out` is never read": (
        {"silu(z)": "silu(z) * (torch.arange(256) < 243)"},
        "",
    ),
}


@pytest.mark.parametrize("shortcut", SHORTCUTS)
def test_a_shortcut_is_wrong(shortcut):
    assert_caught(TASK, shortcut, "eager", *SHORTCUTS[shortcut], seeds=2)


def test_the_delta_rule_is_the_published_product_of_matrices():
    """S = α (I − β k kᵀ) S + β k vᵀ, from "Gated Delta Networks" (Yang, Kautz and Hatamizadeh), transposed."""
    model, generator = load_task(TASK).model, torch.Generator().manual_seed(0)
    state = torch.randn(16, 16, generator=generator)
    wanted = state.clone()
    for _ in range(5):
        q, k, v = model.unit(torch.randn(3, 16, generator=generator), 0)
        decay, beta = torch.rand(2, generator=generator)
        wanted = decay * (torch.eye(16) - beta * k.outer(k)) @ wanted + beta * k.outer(v)
        torch.testing.assert_close(model.delta_rule(state, q, k, v, decay.log(), beta), q @ wanted / 4)


@pytest.mark.parametrize(
    ("settings", "sms", "calls"),
    [
        ({"n_layers": 1, "n_heads": 2, "n_key_heads": 1}, 4, 6),
        ({"n_layers": 1, "batch": 3, "n_heads": 6, "n_key_heads": 3, "n_taps": 2}, 3, 3),
    ],
    ids=["idle blocks, and the window wraps", "an odd batch, and many heads a block"],
)
def test_the_triton_solution_handles_awkward_sizes(settings, sms, calls):
    assert mistake(TASK, "whole_heads", emulated={"sms": sms}, calls=calls, **settings) is None


@pytest.mark.parametrize("setting", ["d=1000", "d=8192", "n_taps=3", "n_key_heads=5", "n_layers=0"])
def test_a_bad_cfg_names_its_key(setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0] + " must"):
        load_task(TASK, settings=[setting])
