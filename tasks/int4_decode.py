"""One token through a decoder whose matrices are grouped int4, in one launch."""

import decoder_prose
import int4_decoder
import one_token

from spec import MegaSpec

CFG = {
    "d": 2048,
    "d_ff": 6144,
    "n_layers": 8,
    "n_heads": 16,
    "n_kv_heads": 8,
    "group": 128,
    "rope_base": 1e4,
    "eps": 1e-5,
}
COST = int4_decoder.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="int4-decode",
    title="A decoder's step with int4 weights: one token through {{ n_layers }} layers in one launch",
    blurb="Unpack four-bit weights as fast as memory delivers them, through a chain of small dependent steps.",
    keywords=["megakernel", "persistent-kernel", "int4", "quantisation", "decode", "memory-bound"],
    cfg=CFG,
    model_src=int4_decoder.MODEL_SRC,
    entry_build="build_decoder",
    entry_step="decode",
    batch=1,
    prefill_len=880,
    max_seq=1024,
    tol=0.04,
    bytes_per_step=COST["bytes"],
    reward_metric="tokens/s",
    reward_work=COST["work"],
    step_sig="handle, x, position",
    step_ret="(hidden, heads)",
    step_doc="""Pass one token through every layer, and add its keys and values to the cache.

x         (batch, d) float32                            the token's embedding
position  int                                           its row in the cache; one more in each call
hidden    (batch, d) float32                            the residual stream after the last layer
heads     (n_layers, batch, n_heads, head_dim) float32  each attention head's output""",
    arg_doc="""weights   all row-major, with head_dim = d / n_heads:
          "attention_norm", "mlp_norm" (n_layers, d) bfloat16
          and for each matrix NAME of (rows, columns):
          NAME             (n_layers, rows, columns / 2) uint8: two codes to a byte
          NAME + "_scales" (n_layers, rows, columns / group) bfloat16
          NAME + "_zeros"  (n_layers, rows, columns / group) uint8, from 0 to 15
          "qkv" is (d + 2 * n_kv_heads * head_dim, d): the rows of q, then k, then v
          "out" is (d, d)
          "gate_up" is (2 * d_ff, d): the rows of gate, then up
          "down" is (d, d_ff)
kv_cache  a pair (keys, values) for each layer, each (batch, n_kv_heads, max_seq_len, head_dim) bfloat16""",
    intro_md="""Four-bit weights cut a decoder's memory traffic to a quarter. That leaves a few instructions for each
weight, and makes every wait between blocks count four times as much.""",
    spec_md=f"""A byte's low four bits are the code of an even column, and its high four bits that of the next. The
weight in row `r` and column `c` of a matrix is

```
(code[r, c] - zeros[r, c // group]) * scales[r, c // group]
```

Each layer does this:

{decoder_prose.LAYER}

{decoder_prose.TERMS}""",
    contract_md=f"""The cache's rows before the first call's `position` are filled, and their keys are already turned.
The other rows hold leftovers. {decoder_prose.OWN_CACHE}""",
    regime_md="""A call reads {{ weight_bytes | bytes }} of weights, and about
{{ (4 * batch * n_layers * n_kv_heads * (d // n_heads) * prefill_len) | bytes }} of cache.""",
    correctness_md=decoder_prose.step_checks(one_token.HEAD_SLACK, one_token.ELEMENT_SLACK),
    precision_md=f"{decoder_prose.PRECISION} {decoder_prose.HARD_NUMBERS}",
    perf_md="""The yardstick is the time to read the packed weights once. Widening them in the build is legal, but
then a call reads four times as much. A group's scale and zero point can be applied to its sum, not to each weight.""",
).validate()
