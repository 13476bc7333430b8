"""One token through Gated DeltaNet layers, whose states change in place, in one launch."""

import deltanet

from spec import MegaSpec

CFG = {"d": 2048, "n_layers": 8, "n_heads": 32, "n_key_heads": 16, "head_dim": 128, "n_taps": 4, "eps": 1e-6}
COST = deltanet.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="deltanet-decode",
    title="Gated DeltaNet: one token through {{ n_layers }} recurrent layers in one launch",
    blurb="Stream the weights while every head reads, corrects and rewrites a matrix of state.",
    keywords=["megakernel", "persistent-kernel", "deltanet", "linear-attention", "decode", "memory-bound"],
    cfg=CFG,
    model_src=deltanet.MODEL_SRC,
    entry_build="build_deltanet",
    entry_step="decode",
    batch=1,
    prefill_len=0,
    max_seq=256,
    tol=0.08,
    bytes_per_step=COST["bytes"],
    reward_metric="tokens/s",
    reward_work=COST["work"],
    step_sig="handle, x",
    step_ret="(hidden, heads)",
    step_doc="""Pass the next token of each sequence through every layer, and update the windows and the states.

x       (batch, d) float32                            the token's embedding
hidden  (batch, d) float32                            the residual stream after the last layer
heads   (n_layers, batch, n_heads, head_dim) float32  what each head reads from its state, before its norm""",
    arg_doc="""With qkv = (2 * n_key_heads + n_heads) * head_dim:

weights   all bfloat16 and row-major:
          "norm" (n_layers, d)
          "qkvz" (n_layers, qkv + n_heads * head_dim, d): the rows of q, then k, v and z, each head by head
          "ab" (n_layers, 2 * n_heads, d): the rows of a, then b
          "taps" (n_layers, n_taps, qkv): the oldest token's first
          "log_rate", "step_bias" (n_layers, n_heads)
          "head_norm" (n_layers, head_dim)
          "out" (n_layers, d, n_heads * head_dim)
kv_cache  a pair for each layer:
          window (batch, n_taps - 1, qkv) bfloat16: earlier q, k and v, as projected, oldest first
          state (batch, n_heads, head_dim, head_dim) float32: a row for each number of a key""",
    intro_md="""These are the linear-attention layers of Qwen3-Next, without the MLPs between them. In place of a
cache that grows, each head has one matrix of state, which every token reads and rewrites whole. A mistake in it
lasts.""",
    spec_md="""Each layer does this for each sequence:

```
h          = rms_norm(x, norm)
q, k, v, z = qkvz @ h
a, b       = ab @ h
recent     = the rows of window, and then (q, k, v) as one more row
window     = recent[1:]
q, k, v    = silu(sum(recent * taps, over the rows))

for each head:
    q, k  = q / sqrt(sum(q * q) + eps), k / sqrt(sum(k * k) + eps)
    state = state * exp(-exp(log_rate) * softplus(a + step_bias))
    state = state + outer(k, sigmoid(b) * (v - k @ state))
    head  = q @ state / sqrt(head_dim)
    gated = rms_norm(head, head_norm) * silu(z)

x = x + out @ (every head's `gated`, side by side)
```

`rms_norm(x, gain)` is `x / sqrt(mean(x * x) + eps) * gain`, and `softplus(a)` is `log(1 + exp(a))`. Head `i` uses the
`q` and `k` of key head `i // (n_heads / n_key_heads)`.""",
    contract_md="""The windows and the states start as earlier tokens left them. They are yours: change them in
place, or copy them to a layout of your own. They are checked only through the answers of later calls.

The build is not timed. It may repack the weights and the states, allocate and compile.""",
    regime_md="""A call reads {{ weight_bytes | bytes }} of weights, and reads and writes
{{ (4 * n_layers * batch * n_heads * head_dim * head_dim) | bytes }} of state.""",
    correctness_md=f"""One stale state hardly moves `hidden`, which is why the answer includes `heads`. Each head
of each layer is held to {deltanet.HEAD_SLACK} times the tolerance by itself. Each element of `hidden` is held to
{deltanet.ELEMENT_SLACK} times the tolerance, relative to its own size or to a typical one's in its row (1.48
times the median size), whichever is larger.""",
    precision_md="""Accumulate in fp32. Rounding every activation to bf16 passes. A head's decay can be within
0.001 of 1, or near 0. The weights have outliers, and some queries are so faint that `eps` matters.
Some rows of `x` are near zero, large, or have one massive channel, which makes an `a` of over a hundred.""",
    perf_md="""The yardstick is the time to read the weights and the states once. Neither depends on the token, so
both can be on their way before the vectors that they meet exist.""",
).validate()
