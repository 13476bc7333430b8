"""Run a fresh 512-instruction program on the GPU, in one launch."""

import instr_interp

from spec import MegaSpec

CFG = {"d": 1024, "n_instr": 512, "n_bank": 64, "window": 16, "eps": 1e-5, "wdtype": "bf16"}
COST = instr_interp.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="instruction-interpreter-dispatch",
    family="e2",
    title="An interpreter on the GPU: {{ n_instr }} instructions, a fresh program each call, one launch",
    blurb="Execute a small data-flow program that arrives as a tensor, without the host's help.",
    keywords=["megakernel", "persistent-kernel", "interpreter", "scheduler", "task-graph"],
    cfg=CFG,
    model_src=instr_interp.MODEL_SRC,
    entry_build="build_interpreter",
    entry_step="run_program",
    batch=1,
    prefill_len=0,
    max_seq=1,
    correct_steps=8,
    decode_steps=32,
    prof_steps=4,
    tol=4e-2,
    max_kernels_per_step=2.0,
    min_dominant_share=0.95,
    bytes_per_step=COST["bytes"],
    reward_metric="instructions/s",
    reward_work=COST["work"],
    step_sig="handle, x0, program",
    step_ret="slots",
    step_doc="""Run the program and return all of its slots.

x0       (d,) float32            the value of slot 0
program  (n_instr, 4) int32      a row (op, src0, src1, matrix) for each instruction
slots    (n_instr + 1, d) float32""",
    arg_doc="""weights   {"bank": (n_bank, d, d) bfloat16}, row-major
kv_cache  an empty list; this task has no cache and no use for max_seq_len""",
    intro_md="""A megakernel compiler turns a model into a list of small jobs, and leaves one long-running
kernel to work through them as their operands appear. This task is that kernel with the model taken away:
four opcodes, and a program that is different in every call.""",
    spec_md="""There are `n_instr + 1` slots, each a vector of `d` numbers. Slot 0 is `x0`, and instruction
`i` writes slot `i + 1`. With `a = slot[src0]` and `b = slot[src1]`:

| op | Name | Result | Share of instructions |
|---|---|---|---|
| 0 | MATVEC | `bank[matrix] @ a` | 50% |
| 1 | ADD | `(a + b) * 0.70710678` | 16% |
| 2 | RMSNORM | `a * rsqrt(mean(a * a) + eps)` | 22% |
| 3 | GATE | `1.8 * a * sigmoid(b)` | 12% |

Each slot is written once, and only later instructions read it. So program order is always correct, as is
any other order that computes a slot before its readers. MATVEC and RMSNORM ignore `src1`.""",
    contract_md="""Programs are always valid: `0 <= op < 4`, `0 <= matrix < n_bank`, and both sources of
instruction `i` lie from `max(0, i + 1 - window)` to `i`. Each is drawn uniformly from its range.

The build is not timed. It may repack the bank, allocate, compile, and start a daemon kernel.""",
    gates_md="""The limit of two kernels leaves room to reset some state before the main one. The gates
don't ask for a good schedule: a kernel that walks the program in order passes, and ranks low.""",
    regime_md="""A program has about {{ n_instr // 2 }} MATVECs of {{ (2 * d * d) | bytes }} each, on a bank of
{{ n_bank }} matrices. With 512 instructions and a window of 16, its critical path is about 77 instructions, and its
longest chain of MATVECs about 42.""",
    correctness_md="""Besides the error of the whole answer, each instruction is recomputed from the operand
slots in your own answer and held to the same tolerance, and slot 0 is held to `x0`.""",
    precision_md="""Accumulate MATVEC and RMSNORM in fp32, and use a true sigmoid. Slots stored as bf16 pass
at the default cfg; programs that are much deeper need fp32.""",
    perf_md="""Reading a matrix from memory for every MATVEC takes the *streaming time*. That is a yardstick
and no floor: each matrix is used {{ (n_instr / 2 / n_bank) | round(1) }} times on average, and can be loaded before its
operand exists.""",
    faithfulness_md="""Work out the order on the device, in every call. Compute every slot, also those that
nothing reads.""",
).validate()
