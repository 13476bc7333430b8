"""Verify a tree of draft tokens and commit the accepted path, in one launch."""

import decoder_prose
import draft_tree

from spec import MegaSpec

CFG = {
    "d": 2048,
    "d_ff": 6144,
    "n_layers": 4,
    "n_heads": 16,
    "n_kv_heads": 8,
    "vocab": 32000,
    "rope_base": 1e4,
    "eps": 1e-6,
    "n_nodes": 16,
    "prompt_len": 500,
    "calls_per_reply": 16,
}
COST = draft_tree.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="speculative-verify",
    title="Speculative decoding: verify a tree of {{ n_nodes }} draft tokens in one launch",
    blurb="Score a tree of drafts, choose the accepted path on the device, and keep only its rows of the cache.",
    keywords=["megakernel", "persistent-kernel", "speculative-decoding", "tree-attention", "kv-cache"],
    cfg=CFG,
    model_src=draft_tree.MODEL_SRC,
    entry_build="build_verifier",
    entry_step="verify",
    tol=0.04,
    bytes_per_step=COST["bytes"],
    reward_metric="nodes/s",
    reward_work=COST["work"],
    step_sig="handle, tokens, parents, restart",
    step_ret="(path, predicted, logits, heads)",
    step_doc="""Pass every node through the model, accept a path from the root, and append that path to the cache.

tokens     (n_nodes,) int32                                each node's token; no two siblings have the same
parents    (n_nodes,) int32                                -1 for node 0, the root; an earlier node for the others
restart    int                                             if 1, first cut the cache back to the prompt; else 0
path       (n_nodes,) int32                                the accepted nodes from the root down, then -1s
predicted  (n_nodes,) int32                                the model's best token to follow each node
logits     (n_nodes, vocab) float32                        from which each was picked
heads      (n_layers, n_nodes, n_heads, head_dim) float32  each attention head's output""",
    arg_doc="""weights   all bfloat16 and row-major, with head_dim = d / n_heads:
          "embedding" (vocab, d), which is the output matrix too
          "final_norm" (d,) and "logit_bias" (vocab,)
          "attention_norm", "mlp_norm" (n_layers, d)
          "qkv" (n_layers, d + 2 * n_kv_heads * head_dim, d): the rows of q, then k, then v
          "out" (n_layers, d, d)
          "gate_up" (n_layers, 2 * d_ff, d): the rows of gate, then up
          "down" (n_layers, d, d_ff)
          "prompt_keys", "prompt_values" (n_layers, n_kv_heads, prompt_len, head_dim); the keys are already turned
kv_cache  empty, and max_seq_len means nothing here: the handle makes its own cache from the prompt's rows""",
    intro_md="""A small model drafts a tree of possible continuations, and the large one checks them all for one read
of its weights. How many it accepts decides where the next call's rows go, and only the device knows that number.""",
    spec_md=f"""The handle keeps a cache and its `length`. If `restart` is 1, `length` becomes `prompt_len`. Then each
node goes through the model as if its ancestors, from the root down, and then the node itself had been appended to the
cache. So its `position` is `length` plus its depth, where the root's depth is 0, and it sees no other node.

```
x               = embedding[tokens[node]]
x               = each layer in turn
logits[node]    = embedding @ rms_norm(x, final_norm, eps) + logit_bias
predicted[node] = argmax(logits[node])
```

Each layer does this:

{decoder_prose.LAYER}

{decoder_prose.TERMS}

The path starts at the root. While its last node has a child whose token is that node's `predicted`, the child joins
it. The keys and values of the path's nodes, the root's included, are then appended to the cache in that order, and
`length` grows by their number.""",
    contract_md="""`restart` is 1 in a handle's first call, and again after every `calls_per_reply` calls. So the cache
never needs more than `prompt_len + calls_per_reply * n_nodes` rows. Each call has a new tree, which may be a chain, a
root with only leaves, or anything between.

The handle's cache may have any layout. It is checked only through the answers of later calls.

The build is not timed. It may repack the weights and the prompt's rows, allocate and compile.""",
    regime_md="""A call reads {{ weight_bytes | bytes }} of weights and prompt, and multiplies each weight by
{{ n_nodes }} numbers.""",
    correctness_md=decoder_prose.token_checks(
        draft_tree.HEAD_SLACK, draft_tree.LOGIT_SLACK, draft_tree.MARGIN
    )
    + " `path` must be the one that your `predicted` gives.",
    precision_md=f"{decoder_prose.PRECISION} {decoder_prose.HARD_NUMBERS}",
    perf_md="""The yardstick is the time to read the weights once, as for a single token. That takes tensor cores,
and every block needs all the nodes' activations after each wait.""",
).validate()
