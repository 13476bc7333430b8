"""rows_task.py in CUDA C++. Its .cu file includes none of torch's headers, which would take a minute to compile."""

import torch
from torch.utils.cpp_extension import load_inline

DEVICES = ("cuda",)
CUDA = """#include <cstdint>
__global__ void dot_rows(const uint16_t* w, const float* x, float* out, int d) {
  float total = 0;
  for (int at = 0; at < d; ++at) total += __uint_as_float(w[blockIdx.x * d + at] << 16) * x[at];
  out[blockIdx.x] = total;
}
void run(int64_t w, int64_t x, int64_t out, int rows, int d) {
  dot_rows<<<rows, 1>>>((uint16_t*)w, (float*)x, (float*)out, d);
}
"""
CPP = "#include <torch/extension.h>\nvoid run(int64_t, int64_t, int64_t, int, int);"
extension = load_inline(
    "rows", CPP, CUDA, functions=["run"], extra_cuda_cflags=["-arch", "sm_90"], no_implicit_headers=True
)


def build(weights, kv_cache, cfg, max_seq_len):
    return weights["w"]


def step(w, x):
    out = torch.empty(len(w), device="cuda")
    extension.run(w.data_ptr(), x.data_ptr(), out.data_ptr(), *w.shape)
    return out
