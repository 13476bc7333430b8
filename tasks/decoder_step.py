"""One token through a Llama-style decoder with a prefilled cache, in one launch."""

import decoder_prose
import llama_decoder
import one_token

from spec import MegaSpec

CFG = {"d": 2048, "d_ff": 6144, "n_layers": 8, "n_heads": 16, "n_kv_heads": 8, "rope_base": 1e4, "eps": 1e-5}
COST = llama_decoder.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="decoder-step",
    title="A decoder's step: one token through {{ n_layers }} Llama-style layers in one launch",
    blurb="Keep memory busy through a chain of small dependent steps, with a cache that lasts between calls.",
    keywords=["megakernel", "persistent-kernel", "llama", "decode", "kv-cache", "memory-bound"],
    cfg=CFG,
    model_src=llama_decoder.MODEL_SRC,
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
    arg_doc="""weights   all bfloat16 and row-major, with head_dim = d / n_heads:
          "attention_norm", "mlp_norm" (n_layers, d)
          "qkv" (n_layers, d + 2 * n_kv_heads * head_dim, d): the rows of q, then k, then v
          "out" (n_layers, d, d)
          "gate_up" (n_layers, 2 * d_ff, d): the rows of gate, then up
          "down" (n_layers, d, d_ff)
kv_cache  a pair (keys, values) for each layer, each (batch, n_kv_heads, max_seq_len, head_dim) bfloat16""",
    intro_md="""Decoding one token reads every weight once and does little with it, so memory should be the
limit. As separate kernels it isn't: memory idles at each of over a hundred launches. This is the job that
megakernels exist for.""",
    spec_md=f"Each layer does this:\n\n{decoder_prose.LAYER}\n\n{decoder_prose.TERMS}",
    contract_md=f"""The cache's rows before the first call's `position` are filled, and their keys are already turned.
The other rows hold leftovers. {decoder_prose.OWN_CACHE}""",
    regime_md="""A call reads {{ weight_bytes | bytes }} of weights, far more than L2 holds at full size, and about
{{ (4 * batch * n_layers * n_kv_heads * (d // n_heads) * prefill_len) | bytes }} of cache.""",
    correctness_md=decoder_prose.step_checks(one_token.HEAD_SLACK, one_token.ELEMENT_SLACK),
    precision_md=f"{decoder_prose.PRECISION} {decoder_prose.HARD_NUMBERS}",
    perf_md="""The yardsticks are the same model under CUDA graphs, and the time to read the weights once. No
weight depends on the token, so each can be on its way before the vector that it multiplies exists.""",
).validate()
