// Small kernels for torch.cuda._compile_kernel, most of them with a bug that `bug` chooses.
#include <assert.h>

extern "C" __global__ void reverse(float* x, int bug) {
  __shared__ float tile[128];
  tile[threadIdx.x % (bug == 7 ? 32 : 128)] = x[threadIdx.x];
  if (bug == 3 && threadIdx.x < 64 || bug == 4 && threadIdx.x % 2) {
    x[threadIdx.x] = 0;
    __syncthreads();  // in a branch
    x[threadIdx.x] = tile[0];
  }
  if (bug != 1) __syncthreads();
  x[threadIdx.x] = tile[127 - threadIdx.x + (bug == 2)];
  if (bug == 5 && threadIdx.x == 7) printf("thread %d has %.1f\n", threadIdx.x, x[7]);
  assert(bug != 6);
}

// nvcc makes one load of both uses of tile[0], and gives it no line.
extern "C" __global__ void hoisted(float* x) {
  __shared__ float tile[64];
  tile[threadIdx.x] = x[threadIdx.x];
  __syncthreads();
  if (threadIdx.x == 0) tile[0] = tile[0] + tile[32];
  x[threadIdx.x] = tile[0];
}
