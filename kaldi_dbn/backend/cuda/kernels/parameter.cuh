// How a gradient changes a parameter. Mirrors Rule, Parameter and VectorUpdate in backend/operands.py.
#pragma once
#include "noise.cuh"

struct Rule {
  float momentum, gain, decay, keep, step, l1, l1_overstep, clip;

  __device__ void apply(Quad gradient, Quad& weight, Quad& velocity) const {
    FOR_QUAD(i) {
      velocity[i] = momentum * velocity[i] + gain * gradient[i] + decay * weight[i];
      weight[i] *= keep;
    }
    if (clip > 0) FOR_QUAD(i) if (fabsf(velocity[i]) > clip) velocity[i] = copysignf(clip, velocity[i]);
    if (l1 != 0) FOR_QUAD(i) if (weight[i] != 0) {
      float shrunk = weight[i] - copysignf(l1, weight[i]);
      if (shrunk + (step + l1_overstep) * velocity[i] > 0 != weight[i] > 0) weight[i] = velocity[i] = 0;
      else weight[i] = shrunk;
    }
    FOR_QUAD(i) weight[i] += step * velocity[i];
  }
};

// With SPLIT, `value` is the weights rounded to bf16, and `remainder` the 16 bits that restore them.
struct Parameter {
  Matrix value, remainder, velocity;

  struct Fetched { uint4 weights, velocity; };

  // Past the L1 cache, which may be stale until `await_predecessors`.
  template <bool SPLIT>
  __device__ Fetched fetch(int row, int col) const {
    Fetched fetched{};
    if constexpr (SPLIT) {
      auto read = [=](const Matrix& plane) { return __ldcg(&plane.at<uint2>(row, col / 4)); };
      uint2 high = read(value), low = read(remainder), speed = velocity ? read(velocity) : uint2{};
      fetched = {{high.x, high.y, low.x, low.y}, {speed.x, speed.y, 0, 0}};
    } else {
      fetched.weights = __ldcg(&value.at<uint4>(row, col / 4));
      if (velocity) fetched.velocity = __ldcg(&velocity.at<uint4>(row, col / 4));
    }
    return fetched;
  }

  template <bool SPLIT>
  __device__ static Quad weights(const Fetched& fetched) {
    uint4 w = fetched.weights;
    if constexpr (SPLIT)
      w = {(w.x << 16) + (short)w.z, (w.x & 0xffff0000) + ((int)w.z >> 16),
           (w.y << 16) + (short)w.w, (w.y & 0xffff0000) + ((int)w.w >> 16)};
    return decode(w, false);
  }

  // Parameters own whole padded rows, so the last quad of a row is written whole too.
  template <bool SPLIT>
  __device__ void store_weights(int row, int col, Quad weights) const {
    uint4 w = encode(weights, false);
    if constexpr (SPLIT) {
      value.at<uint2>(row, col / 4) = high_halves(w, {0x8000, 0x8000, 0x8000, 0x8000});
      remainder.at<uint2>(row, col / 4) = {__byte_perm(w.x, w.y, 0x5410), __byte_perm(w.z, w.w, 0x5410)};
    } else {
      value.at<uint4>(row, col / 4) = w;
    }
  }

  // Rounds up or down at random, a byte of `dither` for each value, so that small steps add up.
  __device__ void store_narrow_velocity(int row, int col, Quad speed, unsigned dither) const {
    uint4 bump = {dither << 8 & 0xff00 | 0x80, dither & 0xff00 | 0x80, dither >> 8 & 0xff00 | 0x80,
                  dither >> 16 & 0xff00 | 0x80};
    velocity.at<uint2>(row, col / 4) = high_halves(encode(speed, false), bump);
  }

  __device__ static uint2 high_halves(uint4 bits, uint4 bump) {
    return {__byte_perm(bits.x + bump.x, bits.y + bump.y, 0x7632),
            __byte_perm(bits.z + bump.z, bits.w + bump.w, 0x7632)};
  }
};

struct VectorUpdate {
  Parameter parameter;
  Matrix rule, plus, minus;

  static constexpr int COLUMNS = 32;  // for each block

  __device__ int blocks() const { return (plus.cols + COLUMNS - 1) / COLUMNS; }

  // `sums` is shared memory with room for a quad per thread. Reads start early and wait together.
  __device__ void run(int block, Quad* sums) const {
    constexpr int QUADS = COLUMNS / 4, BATCH = 4;
    int col = block * COLUMNS + threadIdx.x % QUADS * 4, groups = blockDim.x / QUADS;
    int rows = col < plus.cols ? plus.rows : 0;
    bool is_writer = rows && threadIdx.x < QUADS;
    Rule coefficients = rule.at<Rule>(0, 0);
    uint4 value = is_writer ? parameter.value.fetch(0, col) : uint4{};
    uint4 speed = is_writer && parameter.velocity ? parameter.velocity.fetch(0, col) : uint4{};
    Quad sum{};
#pragma unroll 1
    for (int first = threadIdx.x / QUADS; first < rows; first += BATCH * groups) {
      uint4 added[BATCH] = {}, taken[BATCH] = {};
      UNROLL for (int i = 0; i < BATCH; ++i) if (int row = first + i * groups; row < rows) {
        added[i] = plus.fetch(row, col);
        if (minus) taken[i] = minus.fetch(row, col);
      }
      UNROLL for (int i = 0; i < BATCH; ++i) {
        Quad more = decode(added[i], plus.narrow()), less = decode(taken[i], minus.narrow());
        FOR_QUAD(e) sum[e] += more[e] - less[e];
      }
    }
    UNROLL for (int distance = QUADS; distance < 32; distance *= 2)
      FOR_QUAD(e) sum[e] += __shfl_xor_sync(~0u, sum[e], distance);
    sums[threadIdx.x] = sum;
    __syncthreads();
    if (!is_writer) return;
    for (int other = threadIdx.x + 32; other < blockDim.x; other += 32) FOR_QUAD(e) sum[e] += sums[other][e];
    Quad weight = decode(value, false), velocity = decode(speed, false);
    coefficients.apply(sum, weight, velocity);
    parameter.value.store(0, col, weight);
    if (parameter.velocity) parameter.velocity.store(0, col, velocity);
  }
};
