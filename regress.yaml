# What `make regress` holds the solutions to. docs/comparing.md describes each key.

# Move this forward once a solution has got faster, so that the gain is held.
baseline: 30568b0d1922587165417f87708d0b4c1870e366
threshold: 10%

# These fail a gate on purpose.
skip: [eager, per_tile]

# The least rate for each GPU model, task and solution: about 85% of the published one. Those records have
# format 1, so set these again when records from sealed calls are published.
floors:
  H100 HBM3:
    instruction-interpreter-dispatch:
      triton_dataflow: 2800000
      triton_queue: 1450000
      triton_inorder: 550000
    encoder-mlp-block:
      panels: 19000000
    decoder-step:
      streaming: 2250
