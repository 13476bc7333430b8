# What `make regress` holds the solutions to. docs/writing-a-solution.md describes the check.
# `tasks: [NAME or PATH, ...]` would limit it to those tasks.

# Move this forward once a solution has got faster, so that the gain is held.
baseline: 2277a869ec1f3aa4d3bced0ba403169a36889088
threshold: 10%

# These fail a gate on purpose.
skip: [eager, per_tile]

# The least rate for each GPU model, task and solution: about 85% of the published one. A floor holds at the
# default shape and full size, on every GPU whose name has these words.
floors:
  H100 HBM3:
    decoder-step: {streaming: 2400}
    deltanet-decode: {whole_heads: 3000}
    encoder-mlp-block: {panels: 20000000}
    instruction-interpreter-dispatch:
      triton_dataflow: 2800000
      gluon_rows: 2750000
      triton_queue: 1450000 # these two have no record from today's clock, and follow from their kernels' times
      triton_inorder: 550000
    int4-decode: {unpacking: 3400}
    moe-decode: {routed: 8500}
    paged-attention: {even_shares: 410000000}
    qwen3-generate: {looping: 1080}
    recurrent-sequence: {resident: 215000}
    sample-token: {best_groups: 5200}
    speculative-verify: {branching: 28000}
    tile-sum-squares: {split_reduce: 2300000}
