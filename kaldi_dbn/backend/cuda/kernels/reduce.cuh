// Reductions in a fixed order, so that runs repeat. Every thread takes part and gets the result.
#pragma once
#include "matrix.cuh"

// `neutral` gives a value that changes nothing when it is combined with `any` other.
struct Sum {
  template <class T> __device__ T operator()(T a, T b) const { return a + b; }
  template <class T> __device__ T neutral(T any) const { return 0; }
};
struct Min {
  template <class T> __device__ T operator()(T a, T b) const { return min(a, b); }
  template <class T> __device__ T neutral(T any) const { return any; }
};
struct Max {
  template <class T> __device__ T operator()(T a, T b) const { return max(a, b); }
  template <class T> __device__ T neutral(T any) const { return any; }
};

template <class T, class Combine>
__device__ inline T reduce_warp(T value, Combine combine) {
  UNROLL for (int distance = 16; distance; distance /= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  return value;
}

template <class T, int N, class Combine>
__device__ inline void reduce_block(T (&values)[N], Combine combine) {
  __shared__ T of_warp[N][32];
  UNROLL for (int i = 0; i < N; ++i) values[i] = reduce_warp(values[i], combine);
  __syncthreads();  // an earlier reduction may still be reading
  if (threadIdx.x % 32 == 0)
    UNROLL for (int i = 0; i < N; ++i) of_warp[i][threadIdx.x / 32] = values[i];
  __syncthreads();
  unsigned lane = threadIdx.x % 32;
  UNROLL for (int i = 0; i < N; ++i)
    values[i] = reduce_warp(lane < blockDim.x / 32 ? of_warp[i][lane] : combine.neutral(values[i]), combine);
}

template <class T, class Combine>
__device__ inline T block_total(T value, Combine combine) {
  T values[1] = {value};
  reduce_block(values, combine);
  return values[0];
}
