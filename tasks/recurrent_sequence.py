"""A GRU over 512 steps, in one launch."""

import gru

from spec import MegaSpec

CFG = {"n_steps": 512, "n_sequences": 8, "d_in": 256, "d": 1024}
COST = gru.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="recurrent-sequence",
    title="A GRU over {{ n_steps }} steps in one launch",
    blurb="Keep the weights on chip, and make a wait across the whole device cheap enough to do at every step.",
    keywords=["megakernel", "persistent-kernel", "rnn", "gru", "latency-bound"],
    cfg=CFG,
    model_src=gru.MODEL_SRC,
    entry_build="build_gru",
    entry_step="run_gru",
    correct_steps=4,
    decode_steps=16,
    tol=3e-2,
    bytes_per_step=COST["bytes"],
    reward_metric="steps/s",
    reward_work=COST["work"],
    step_sig="handle, x, first_state, lengths",
    step_ret="states",
    step_doc="""Run every sequence through the GRU, and return its state after each step.

x            (n_steps, n_sequences, d_in) bfloat16
first_state  (n_sequences, d) bfloat16    from -1 to 1
lengths      (n_sequences,) int32         from 1 to n_steps; the longest is n_steps
states       (n_steps, n_sequences, d) bfloat16""",
    arg_doc="""weights   all bfloat16 and row-major, with the rows of the gates in the order r, z, n:
          "input" (3 * d, d_in), "input_bias" (3 * d,)
          "recurrent" (3 * d, d), "recurrent_bias" (3 * d,)
kv_cache  an empty list; this task has no cache and no use for max_seq_len""",
    unfused_kernels=int(COST["unfused_kernels"]),
    intro_md="""Each step of a recurrent network is a small product that needs the whole result of the step before.
A kernel for each step reads the same weights again every time. One launch can spread them over the SMs and
leave them there, but then every block must hear from every other block at every step.""",
    spec_md="""This is one layer of `torch.nn.GRU`. For each sequence `s`, `h` starts as `first_state[s]`. Then,
for each step `t`:

```
xr, xz, xn = the three thirds of (input @ x[t, s] + input_bias)
hr, hz, hn = the three thirds of (recurrent @ h + recurrent_bias)
r = sigmoid(xr + hr)
z = sigmoid(xz + hz)
n = tanh(xn + r * hn)
if t < lengths[s]:
    h = (1 - z) * n + z * h
states[t, s] = h
```

So a sequence that has ended keeps its last state, whatever `x` holds from there on.""",
    contract_md="""No state passes from one call to the next. The build is not timed. It may repack the weights,
allocate and compile.""",
    regime_md="""The weights take {{ weight_bytes | bytes }}, and a call is {{ (flops / 1e9) | round(4) }} GFLOP in
{{ n_steps }} steps that can't overlap. The limit is the time in which a state reaches every block.""",
    correctness_md="""Besides the error of the whole answer, each sequence's state at each step is held to the same
tolerance. No single number may differ from the reference's by more than 4 times the tolerance.

Some units keep their state for about a hundred steps. Some rows of `x` are near zero, some are in the hundreds,
and some have one massive number, so a gate's argument can be in the thousands.""",
    precision_md="Accumulate the products in fp32. Rounding the gates and the state to bf16 in every step passes.",
    perf_md="""The yardstick is one exchange between all the blocks for each step. The products with `x` don't depend
on the state, so they can be done while a block waits.""",
).validate()
