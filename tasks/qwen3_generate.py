"""Greedy tokens from Qwen3-0.6B's architecture, whole, in one launch."""

import decoder_prose
import qwen3

from spec import MegaSpec

CFG = {
    "d": 1024,
    "d_ff": 3072,
    "n_layers": 28,
    "n_heads": 16,
    "n_kv_heads": 8,
    "head_dim": 128,
    "vocab": 151936,
    "rope_base": 1e6,
    "eps": 1e-6,
    "n_tokens": 8,
}
COST = qwen3.cost(CFG, batch=1)
LAYER = decoder_prose.LAYER.replace(
    "keys[position] ",
    "q, k             = rms_norm(q, q_norm, eps), rms_norm(k, k_norm, eps), for each head by itself\nkeys[position] ",
)

SPEC = MegaSpec(
    name="qwen3-generate",
    title="Qwen3-0.6B, whole: {{ n_tokens }} greedy tokens in one launch",
    blurb="A real model from embedding to argmax, in a loop that never returns to the host.",
    keywords=["megakernel", "persistent-kernel", "qwen3", "generation", "kv-cache", "memory-bound"],
    cfg=CFG,
    model_src=qwen3.MODEL_SRC,
    entry_build="build_model",
    entry_step="generate",
    batch=1,
    prefill_len=400,
    max_seq=500,
    tol=0.05,
    bytes_per_step=COST["bytes"],
    reward_metric="tokens/s",
    reward_work=COST["work"],
    step_sig="handle, token, position",
    step_ret="(tokens, logits, heads)",
    step_doc="""Feed `token` to the model, then each token that it picks, until it has picked n_tokens.

token     (1,) int32                                       the first token to feed
position  int                                              its row in the cache; one more in each call
tokens    (n_tokens,) int32                                the tokens picked
logits    (n_tokens, vocab) float32                        from which each was picked
heads     (n_layers, n_tokens, n_heads, head_dim) float32  each attention head's output on the way""",
    arg_doc="""weights   all bfloat16 and row-major:
          "embedding" (vocab, d), which is the output matrix too
          "final_norm" (d,)
          "attention_norm", "mlp_norm" (n_layers, d)
          "q_norm", "k_norm" (n_layers, head_dim)
          "qkv" (n_layers, (n_heads + 2 * n_kv_heads) * head_dim, d): the rows of q, then k, then v
          "out" (n_layers, d, n_heads * head_dim)
          "gate_up" (n_layers, 2 * d_ff, d): the rows of gate, then up
          "down" (n_layers, d, d_ff)
kv_cache  a pair (keys, values) for each layer, each (1, n_kv_heads, max_seq_len + n_tokens - 1, head_dim) bfloat16""",
    intro_md="""This is the architecture of Qwen3-0.6B, with random weights. Its layers are small, so the waits between
them cost as much as their weights do, and each token needs the one before it.""",
    spec_md=f"""```
for step in range(n_tokens):
    x            = embedding[token]
    x            = each layer in turn, at position + step
    logits[step] = embedding @ rms_norm(x, final_norm, eps)
    token        = tokens[step] = argmax(logits[step])
```

Each layer does this:

{LAYER}

{decoder_prose.TERMS} Note that `n_heads * head_dim` may be larger than `d`.""",
    contract_md=f"""The cache's rows before the first call's `position` are filled, and their keys are already
normalised and turned. The other rows hold leftovers. A call writes `n_tokens` rows from `position` on, but only the
first of them lasts: the next call starts one row later with a new token, and writes over the others.

{decoder_prose.OWN_CACHE}""",
    regime_md="""Each token reads {{ weight_bytes | bytes }} of weights, of which {{ (2 * vocab * d) | bytes }} are the
output matrix.""",
    correctness_md=decoder_prose.token_checks(qwen3.HEAD_SLACK, qwen3.LOGIT_SLACK, qwen3.MARGIN),
    precision_md=f"{decoder_prose.PRECISION} {decoder_prose.HARD_NUMBERS}",
    perf_md="""The yardstick is the time to read the weights once for each token. Only the embedding's row depends on
the token, so the next token's first weights can be on their way during the argmax.""",
).validate()
