"""The MLP half of an encoder layer, on 2,048 tokens, in one launch."""

import encoder_mlp

from spec import MegaSpec

CFG = {"n_tokens": 2048, "d": 1024, "d_ff": 4096, "eps": 1e-5}
COST = encoder_mlp.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="encoder-mlp-block",
    title="An encoder's MLP block: residual add, LayerNorm and two matrix products in one launch",
    blurb="Fuse compute-bound work without giving up the speed of the tensor cores.",
    keywords=["megakernel", "persistent-kernel", "gemm", "layernorm", "gelu", "compute-bound"],
    cfg=CFG,
    model_src=encoder_mlp.MODEL_SRC,
    entry_build="build_encoder",
    entry_step="encode",
    correct_steps=4,
    decode_steps=24,
    tol=1.5e-2,
    bytes_per_step=COST["bytes"],
    reward_metric="tokens/s",
    reward_work=COST["work"],
    step_sig="handle, x, residual",
    step_ret="y",
    step_doc="""Add the two inputs, normalise each token, and pass it through the MLP.

x, residual  (n_tokens, d) bfloat16
y            (n_tokens, d) bfloat16""",
    arg_doc="""weights   all bfloat16 and row-major:
          "norm_gain", "norm_bias" (d,)
          "up" (d_ff, d), "up_bias" (d_ff,)
          "down" (d, d_ff), "down_bias" (d,)
kv_cache  an empty list; this task has no cache and no use for max_seq_len""",
    unfused_kernels=int(COST["unfused_kernels"]),
    intro_md="""Fusing small operators is easy while memory is the limit. Here nearly all the time goes to two
matrix products, so a single launch wins only if its products are about as good as a library's.""",
    spec_md="""```
normed = layer_norm(x + residual, norm_gain, norm_bias, eps)
hidden = gelu(normed @ up.T + up_bias)
y      = hidden @ down.T + down_bias
```

LayerNorm is over each token's `d` numbers, with the biased variance. GELU is the exact one, `x * Phi(x)`.""",
    contract_md="The build is not timed. It may repack the weights, allocate and compile.",
    regime_md="""A call is {{ (flops / 1e9) | round(3) }} GFLOP on {{ bytes | bytes }} of inputs, weights and answer.
At full size the tensor cores are the limit.""",
    correctness_md="""Besides the error of the whole answer, each token and each column is held to the same
tolerance, and each single element to 4 times that. An element's error is relative to its own size, or to a
typical one's in its token (1.48 times the median size) if that is larger.

Some tokens are so near zero that `eps` counts, some are in the hundreds, and some have one massive number. The
channels of `normed` and `hidden` differ in size by up to 4,096 and 64 times.""",
    precision_md="""Accumulate in fp32. Rounding `normed` and `hidden` to bf16 passes, and so does GELU's tanh
approximation.""",
    perf_md="""The yardsticks are the same block under `torch.compile`, and the FLOPs a second that the device
reaches on one large bf16 product. Tokens are independent, so no wait needs to involve the whole grid.""",
).validate()
