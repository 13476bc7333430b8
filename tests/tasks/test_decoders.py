"""decoder-step, int4-decode, qwen3-generate and speculative-verify: shortcuts, near-ties and awkward sizes."""

import pytest
import torch

from grader import UsageError
from grader.judge.checks.tensor_error import relative_error
from grader.judge.problem import Problem
from grader.task import load_task
from tests.support.tasks import assert_caught, mistake

DECODER, INT4, QWEN, TREE = "decoder-step", "int4-decode", "qwen3-generate", "speculative-verify"
MODELS = {DECODER: "llama_decoder", INT4: "int4_decoder", QWEN: "qwen3", TREE: "draft_tree"}
KERNELS = {INT4: "unpacking", QWEN: "looping", TREE: "branching"}

SOFTMAX, ACTIVATIONS = "scores.softmax(dim=-1)", "silu(gate) * up"


def without_least(importance):
    """The activations `h`, with the least important fifth zeroed."""
    kept = f"({importance}) > ({importance}).quantile(0.2, dim=-1, keepdim=True)"
    return {
        f"return linear({ACTIVATIONS}, down)": f"h = {ACTIVATIONS}\n    return linear(h * ({kept}), down)"
    }


def masked_with(number, added=False):
    hidden = "~visible.repeat(n_heads // keys.shape[-3], 1)"
    masked = f"scores + {number} * {hidden}" if added else f"scores.masked_fill({hidden}, {number})"
    return {f"scores.masked_fill({hidden}, -torch.inf)": masked}


WHOLE_CACHE = {
    "keys[:, :, : start + n], values[:, :, : start + n], visible)": (
        "keys, values, torch.nn.functional.pad(visible, (0, keys.shape[2] - start - n)))"
    )
}
FINITE_MASK = "A mask of −100 or −10,000 in place of −∞"

# Each is a change to the fp32 reference, so it has no other error.
OF_THE_LAYERS = {
    "A softmax with no maximum subtracted": {SOFTMAX: "(scores.exp() / scores.exp().sum(-1, keepdim=True))"},
    "Scores clamped to ±80": {SOFTMAX: "scores.clamp(-80, 80).softmax(dim=-1)"},
    "A norm with no `eps`": {" + eps) * gain": ") * gain"},
    "Activations clamped to ±100": {ACTIVATIONS: f"({ACTIVATIONS}).clamp(-100, 100)"},
    "Gates clamped to ±7": {"silu(gate)": "silu(gate.clamp(-7, 7))"},
    "Skipping the fifth of `down` with the smallest activations": without_least("h.abs()"),
    "Skipping the fifth of `down` that adds least": without_least("h.abs() * down.norm(dim=0)"),
}
SHARED = ["A softmax with no maximum subtracted", "A norm with no `eps`"]
SHORTCUTS = [
    *((DECODER, name, changes) for name, changes in OF_THE_LAYERS.items()),
    *((task, name, OF_THE_LAYERS[name]) for task in (INT4, QWEN, TREE) for name in SHARED),
    (INT4, "Taking every zero point as 8", {"sub_(zeros[..., None].float())": "sub_(8)"}),
    (INT4, "Reading only three bits of each code", {"[packed & 15, packed >> 4]": "[packed & 14, packed >> 4 & 14]"}),
    (QWEN, "No norm on `q` and `k`", {'if "q_norm" in w': "if False"}),
    (QWEN, "Searching only the first half of the vocabulary", {"logits.argmax(": "logits[:, :150].argmax("}),
    (QWEN, "Feeding the first token again, so that none waits", {
        "token = logits.argmax(dim=1).int()\n        steps.append((token,": "steps.append((logits.argmax(dim=1).int(),"
    }),
    (TREE, "A causal mask in place of the tree's", {"sees=ancestors(parents)": "sees=None"}),
    (TREE, "Positions by a node's number, not its depth", {"visible.sum(dim=1) - 1": "start + torch.arange(n)"}),
    (TREE, "Leaving the accepted rows where they are", {"start + path]": "start : start + len(path)]"}),
    (TREE, "Trying only each node's first child", {
        "if parents[node] == path[-1] and": "if parents[node] == path[-1] not in parents[:node].tolist() and"
    }),
]  # fmt: skip


@pytest.mark.parametrize(
    ("task", "name", "changes"), SHORTCUTS, ids=[f"{task}: {name}" for task, name, _ in SHORTCUTS]
)
def test_a_shortcut_is_wrong(task, name, changes):
    assert_caught(task, name, MODELS[task], changes, seeds=1)


@pytest.mark.parametrize("task", MODELS)
@pytest.mark.parametrize("added", [False, True], ids=["in a score's place", "added to it"])
def test_a_mask_must_be_lower_than_any_score(task, added):
    """The tree masks its own nodes. The others have rows to mask only if they read the whole cache."""
    rows = {} if task == TREE else WHOLE_CACHE
    for number in (-100, -10_000):
        assert_caught(task, FINITE_MASK, MODELS[task], rows | masked_with(number, added), ", head ", calls=8)
    assert mistake(task, MODELS[task], rows | masked_with(-65_504, added), calls=8) is None


@pytest.mark.parametrize("task", [DECODER, QWEN])
@pytest.mark.parametrize(
    "settings",
    [{"prefill_len": 0}, {"prefill_len": 1}, {"prefill_len": 9000, "max_seq": 9100}, {"eps": 1e-4}],
    ids=str,
)
def test_rounding_does_not_decide_the_deep_head(task, settings):
    assert mistake(task, "eager", calls=16, **settings) is None


@pytest.mark.parametrize("task", MODELS)
def test_the_reference_that_the_shortcuts_start_from_is_right(task):
    assert mistake(task, MODELS[task], calls=12) is None


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (INT4, {"d": 32, "d_ff": 40, "n_layers": 1, "n_heads": 2, "n_kv_heads": 1, "group": 8}),
        (
            QWEN,
            {
                "n_layers": 1,
                "n_tokens": 3,
                "n_heads": 8,
                "n_kv_heads": 1,
                "head_dim": 16,
                "vocab": 257,
                "d_ff": 70,
            },
        ),
        (
            TREE,
            {"d": 32, "d_ff": 70, "n_layers": 1, "n_heads": 2, "n_kv_heads": 1, "vocab": 65, "n_nodes": 19},
        ),
    ],
)
def test_the_triton_solution_handles_awkward_sizes(task, settings):
    """With odd numbers of layers and tokens the tags change between calls. The tree restarts in call 6."""
    assert mistake(task, KERNELS[task], emulated=True, calls=7, **settings) is None


def test_a_kernel_that_moves_no_accepted_rows_is_wrong_in_a_later_call():
    reason = mistake(
        TREE, "branching", {"keep_path(b.cache, length, path, S)": "pass"}, emulated=True, calls=10
    )
    assert ", head " in reason
    assert not reason.startswith("call 1,")


def test_a_token_is_adopted_only_in_a_near_tie_that_the_answers_own_logits_bear_out():
    problem = Problem(load_task(QWEN, "small", {"n_tokens": 1}), b"ties")
    model, handle, verdicts = problem.task.model, problem.reference, set()
    for turn in problem.turns(40):
        inputs = problem.inputs(turn)
        _, logits, heads = model.generate(handle, *inputs)
        (best, second), ids = logits[0].topk(2)
        gap = float((best - second) / logits.std())
        swapped = logits.index_copy(1, ids, logits[:, ids.flip(0)])

        def complaint(own_logits, ids=ids, heads=heads, inputs=inputs):
            answer = ids[1:].int(), own_logits, heads
            return model.check_answer(
                handle, inputs, answer, model.follow(handle, answer, *inputs), problem.spec.tol
            )

        if 0.05 < gap < 0.15:
            assert complaint(swapped) is None
            assert "the best token by the answer's own logits" in complaint(logits)
            verdicts.add("adopted")
        elif gap > 0.3:
            assert complaint(logits).endswith(f"the best token: {ids[1]}, but should be {ids[0]}")
            verdicts.add("refused")
    assert verdicts == {"adopted", "refused"}


def test_a_tree_gives_what_its_branches_give_one_token_at_a_time():
    problem = Problem(load_task(TREE, "small"), b"branches")
    model, cfg, lengths = problem.task.model, problem.spec.cfg, []
    plain, kept = model.build_verifier(problem.weights, [], cfg, 1).model, []
    for turn in problem.turns(10):
        (tokens, parents, restart), ((path, predicted, logits, _),) = (
            problem.inputs(turn),
            problem.expected([turn]),
        )
        kept, branch = [] if restart else kept, [len(tokens) - 1]
        while branch[0]:
            branch.insert(0, int(parents[branch[0]]))
        for row, token in enumerate(kept + tokens[branch].tolist(), cfg["prompt_len"]):
            last, _ = model.predict(plain, torch.tensor([token]), row)
        assert relative_error(logits[-1], last[0]) < 2e-3
        path = path[path >= 0]
        assert torch.equal(tokens[path[1:]], predicted[path[:-1]])
        assert predicted[path[-1]] not in tokens[parents == path[-1]]
        kept += tokens[path].tolist()
        lengths.append(len(path))
    assert min(lengths) == 1 and max(lengths) >= 3


def test_int4_codes_are_laid_out_as_the_statement_says():
    model = load_task(INT4, "small").model
    packed, zeros = torch.tensor([[0x21, 0xF0]], dtype=torch.uint8), torch.tensor([[3, 1]], dtype=torch.uint8)
    assert model.dequantise(packed, torch.tensor([[0.5, 2.0]]), zeros).tolist() == [[-1, -0.5, -2, 28]]


@pytest.mark.parametrize(
    ("task", "setting"),
    [
        (INT4, "group=48"),
        (INT4, "d_ff=100"),
        (QWEN, "head_dim=48"),
        (QWEN, "batch=2"),
        (TREE, "n_nodes=33"),
        (TREE, "vocab=9"),
    ],
)
def test_a_bad_setting_is_named(task, setting):
    with pytest.raises(UsageError, match=setting.partition("=")[0] + " must"):
        load_task(task, settings=[setting])
