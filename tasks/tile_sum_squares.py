"""Sum the squares of 48 small tiles, exactly, in one launch."""

import tile_squares

from spec import MegaSpec

CFG = {"n_tiles": 48, "side": 32, "n_workers": 8}
COST = tile_squares.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="tile-sum-squares",
    title="A first megakernel: sum the squares of {{ n_tiles }} tiles in one launch",
    blurb="Split a small sum over several blocks and combine their parts, without a second launch.",
    keywords=["megakernel", "reduction", "launch-latency", "tutorial"],
    cfg=CFG,
    model_src=tile_squares.MODEL_SRC,
    entry_build="build_summer",
    entry_step="sum_squares",
    tol=0.0,
    max_kernels_per_step=1.0,
    bytes_per_step=COST["bytes"],
    reward_metric="tiles/s",
    reward_work=COST["work"],
    step_sig="handle, tiles",
    step_ret="total",
    step_doc="""Square every element, and add the tiles together.

tiles  (n_tiles, side, side) bfloat16   whole numbers from -176 to 176
total  (side, side) float32""",
    arg_doc="""weights   an empty dict
kv_cache  an empty list; this task has no cache and no use for max_seq_len""",
    unfused_kernels=int(COST["unfused_kernels"]),
    intro_md="""A launch costs microseconds, and the work on one tile costs nanoseconds. This task is the
smallest one in which that matters: it shows what a single launch saves, and how blocks inside one launch
hand results to each other.""",
    spec_md="`total[i, j]` is the sum over `t` of `tiles[t, i, j] ** 2`.",
    contract_md="""Most tiles hold numbers from -2 to 2. In each call up to three, at random places, hold
multiples of 16 up to 176 in size.

`n_workers` is a suggestion that the answer doesn't depend on. The shipped solution splits
the tiles over that many blocks, so a sweep over it shows what splitting gains.""",
    gates_md="One kernel a call: a counter that needs resetting must be reset by that same kernel.",
    regime_md="The input is {{ (2 * n_tiles * side * side) | bytes }}. Nearly all of a call's time is the launch.",
    correctness_md="""The check is exact: every element must equal the reference's. If one lost or doubled
tile explains a wrong answer, the verdict names it.""",
    precision_md="""Every square is exact in bf16. Every partial sum is exact in fp32, so any order of addition gives
the same bits; in bf16 or fp16 it is not.""",
    perf_md="The yardstick is the time of launching a kernel that does nothing.",
).validate()
