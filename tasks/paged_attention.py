"""One decode step's attention for ragged sequences in a paged cache, in one launch."""

import paged_cache

from spec import MegaSpec

CFG = {
    "n_sequences": 64,
    "n_tokens": 65_536,
    "max_length": 16_384,
    "n_heads": 32,
    "n_kv_heads": 8,
    "head_dim": 128,
    "page_size": 16,
}
COST = paged_cache.cost(CFG, batch=1)

SPEC = MegaSpec(
    name="paged-attention",
    title="Paged attention: one decode step for {{ n_sequences }} ragged sequences in one launch",
    blurb="Share uneven work evenly among the SMs, when only the device knows how uneven it is.",
    keywords=["megakernel", "attention", "paged-cache", "load-balancing", "memory-bound"],
    cfg=CFG,
    model_src=paged_cache.MODEL_SRC,
    entry_build="build_attention",
    entry_step="attend",
    correct_steps=4,
    decode_steps=24,
    tol=3e-2,
    max_kernels_per_step=1.0,
    bytes_per_step=COST["bytes"],
    reward_metric="cached tokens/s",
    reward_work=COST["work"],
    step_sig="handle, q, tables, lengths",
    step_ret="outputs",
    step_doc="""Attend from each sequence's one new token over its cached rows.

q        (n_sequences, n_heads, head_dim) bfloat16
tables   (n_sequences, ceil(max_length / page_size)) int32   each sequence's pages in order, then -1
lengths  (n_sequences,) int32                                from 1 to max_length
outputs  (n_sequences, n_heads, head_dim) bfloat16""",
    arg_doc="""weights   the pool of pages, which is read-only:
          "keys", "values" (n_kv_heads, n_pages, page_size, head_dim) bfloat16, row-major
          n_pages is 2 * (n_tokens // page_size + n_sequences)
kv_cache  an empty list; this task has no use for it or for max_seq_len""",
    intro_md="""A server keeps its sequences' keys and values in pages of one pool. Some sequences hold a few tokens
and others thousands, so a block for each would leave most SMs idle. Libraries cut up the work on the host, and
merge the pieces in a second kernel. Here one kernel does all three.""",
    spec_md="""For sequence `s` and head `h`, with `g = h // (n_heads // n_kv_heads)` and `t` from 0
to `lengths[s] - 1`:

```
page, row = tables[s, t // page_size], t % page_size
score[t] = dot(q[s, h], keys[g, page, row]) / sqrt(head_dim)
outputs[s, h] = sum over t of softmax(score)[t] * values[g, page, row]
```

The new token's key and value are already in the pool, and positions are already encoded.""",
    contract_md="""The lengths always add up to `n_tokens`, but are drawn afresh for each call, as are the tables. In
some calls they are alike, and in others a few sequences hold most of the tokens. No page is used twice in a call.
The rest of a sequence's last page holds finite numbers that must not count.

The build is not timed. It may repack the pool, allocate and compile.""",
    gates_md="One kernel a call: it must plan the work, merge its pieces and reset its own counters.",
    regime_md="""A call moves {{ bytes | bytes }}, from a pool of {{ weight_bytes | bytes }}.
At full size memory is the limit.""",
    correctness_md="""Besides the error of the whole answer, each head of each sequence is held to the same tolerance.
The values' channels differ in size by up to 4,096 times, so for that check each is first divided by its typical size.

Some heads weigh all rows alike. Others have all their scores near 128 or -128, and twice that at a few rows.""",
    precision_md="""Keep the scores and the sums in fp32. Rounding the scaled queries, the softmax's weights and partial
outputs to bf16 passes.""",
    perf_md="The yardstick is reading each used key and value once, at the device's bandwidth.",
).validate()
