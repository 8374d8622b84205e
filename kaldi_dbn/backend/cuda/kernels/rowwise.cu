// Kernels in which a block works on one row.
#include "parameter.cuh"
#include "reduce.cuh"

#define FOR_ROW(col, m) for (int col = 4 * threadIdx.x; col < (m).cols; col += 4 * blockDim.x)

constexpr float LOWEST = -3.402823466e38f;

// The first look at a row, so several reads wait together. Later ones find it in the L1 cache.
__device__ inline float row_maximum(const Matrix& x) {
  constexpr int BATCH = 5;
  float largest = LOWEST;
#pragma unroll 1
  for (int first = 4 * threadIdx.x, stride = 4 * blockDim.x; first < x.cols; first += BATCH * stride) {
    uint4 fetched[BATCH];
    UNROLL for (int n = 0, col = first; n < BATCH && col < x.cols; ++n, col += stride)
      fetched[n] = x.fetch(blockIdx.x, col);
    UNROLL for (int n = 0, col = first; n < BATCH && col < x.cols; ++n, col += stride) {
      Quad q = x.filled(fetched[n], col, LOWEST);
      FOR_QUAD(i) largest = max(largest, q[i]);
    }
  }
  return block_total(largest, Max{});
}

struct Softmax {
  float largest, scale;
  __device__ float operator()(float logit) const { return __expf(logit - largest) * scale; }
};

__device__ inline Softmax softmax_of_row(const Matrix& x, float largest) {
  float sum = 0;
  FOR_ROW(col, x) {
    Quad q = x.load(blockIdx.x, col, LOWEST);
    FOR_QUAD(i) sum += __expf(q[i] - largest);
  }
  return {largest, 1 / block_total(sum, Sum{})};
}

extern "C" __global__ void softmax(Matrix x, Matrix out) {
  await_predecessors();
  Softmax probability = softmax_of_row(x, row_maximum(x));
  FOR_ROW(col, x) {
    Quad q = x.load(blockIdx.x, col);
    FOR_QUAD(i) q[i] = probability(q[i]);
    out.store(blockIdx.x, col, q);
  }
}

extern "C" __global__ void discount_by_row_sum(Matrix x, Matrix out) {
  await_predecessors();
  float sum = 0;
  FOR_ROW(col, x) {
    Quad q = x.load(blockIdx.x, col, 0);
    FOR_QUAD(i) sum += q[i];
  }
  sum = block_total(sum, Sum{});
  FOR_ROW(col, x) {
    Quad q = x.load(blockIdx.x, col);
    FOR_QUAD(i) q[i] *= 1 - sum;
    out.store(blockIdx.x, col, q);
  }
}

__device__ inline float row_product(const Matrix& a, const Matrix& b) {
  float sum = 0;
  FOR_ROW(col, a) {
    Quad left = a.load(blockIdx.x, col, 0), right = b.load(blockIdx.x, col, 0);
    FOR_QUAD(i) sum += left[i] * right[i];
  }
  return block_total(sum, Sum{});
}

extern "C" __global__ void softmax_slope(Matrix errors, Matrix y, Matrix out) {
  await_predecessors();
  float mean = row_product(errors, y);
  FOR_ROW(col, out) {
    Quad q = errors.load(blockIdx.x, col), probability = y.load(blockIdx.x, col);
    FOR_QUAD(i) q[i] = (q[i] - mean) * probability[i];
    out.store(blockIdx.x, col, q);
  }
}

extern "C" __global__ void divide_by_norms(Matrix x, Matrix measured, Matrix out) {
  await_predecessors();
  float scale = 1 / sqrtf(row_product(measured, measured));
  FOR_ROW(col, out) {
    Quad q = x.load(blockIdx.x, col);
    FOR_QUAD(i) q[i] *= scale;
    out.store(blockIdx.x, col, q);
  }
}

struct Target {
  int id;
  float value;
};

struct Targets {
  Matrix offsets, ids, values, weights, block_edges;
  Int frames_per_tick;

  __device__ Target operator[](int i) const { return {ids.at<int>(0, i), values.at<float>(0, i)}; }
};

struct Scores {
  Matrix at_targets, best, energy;
};

// Softmax, error and what the loss needs, in one kernel.
extern "C" __global__ void compare(Matrix outputs, Int are_logits, Targets targets, Tick tick, Scores scores,
                                   Matrix errors) {
  await_predecessors();
  outputs.item_bytes = sizeof(float);
  // Each read of the targets needs the one before, so they wait while the row is reduced.
  int row = blockIdx.x, frames_per_tick = targets.frames_per_tick, base = tick.base();
  float largest = row_maximum(outputs);
  int frame = (base + tick.ahead) * (frames_per_tick ? frames_per_tick : outputs.rows) + row;
  int first = targets.offsets.at<int>(0, frame), end = targets.offsets.at<int>(0, frame + 1);
  float weight = targets.weights.at<float>(0, frame);
  Softmax probability = are_logits ? softmax_of_row(outputs, largest) : Softmax{};
  int entry = first + threadIdx.x;
  Target target = entry < end ? targets[entry] : Target{};

  int best = outputs.cols;
  double energy = 0;
  FOR_ROW(col, outputs) {
    Quad y = outputs.load(row, col);
    FOR_QUAD(i) if (col + i < outputs.cols) {
      if (y[i] == largest) best = min(best, col + i);
      if (are_logits) y[i] = probability(y[i]);
    }
    if (scores.energy) FOR_QUAD(i) if (col + i < outputs.cols) energy += (double)y[i] * y[i];
    FOR_QUAD(i) y[i] *= weight;
    if (errors) errors.store(row, col, y);
  }
  // Either reduction also puts the stores above before the ones below.
  if (scores.energy) energy = block_total(energy, Sum{});
  else best = block_total(best, Min{});
  if (threadIdx.x == 0) {
    if (scores.energy) scores.energy.at<double>(0, frame) = energy;
    else scores.best.at<int>(0, frame) = best;
  }

  while (entry < end) {
    float y = are_logits ? probability(outputs.get(row, target.id)) : outputs.get(row, target.id);
    scores.at_targets.at<float>(0, entry) = y;
    if (errors) errors.set(row, target.id, weight * (y - target.value));
    if ((entry += blockDim.x) < end) target = targets[entry];
  }

  for (int block = 0; errors && block + 1 < targets.block_edges.cols; ++block) {
    int left = targets.block_edges.at<int>(0, block), right = targets.block_edges.at<int>(0, block + 1);
    bool has_target = false;
    for (entry = first + threadIdx.x; entry < end; entry += blockDim.x)
      has_target |= left <= targets[entry].id && targets[entry].id < right;
    if (!__syncthreads_or(has_target))
      for (int col = left + threadIdx.x; col < right; col += blockDim.x) errors.set(row, col, 0);
  }
}

template <bool SPLIT>
__device__ inline void limit_norm(const Parameter& parameter, float limit) {
  auto load = [&](int col) { return Parameter::weights<SPLIT>(parameter.fetch<SPLIT>(blockIdx.x, col)); };
  float squares = 0;
  FOR_ROW(col, parameter.value) {
    Quad w = load(col);
    FOR_QUAD(i) if (col + i < parameter.value.cols) squares += w[i] * w[i];
  }
  float norm = sqrtf(block_total(squares, Sum{}));
  if (norm <= limit) return;
  FOR_ROW(col, parameter.value) {
    Quad w = load(col);
    FOR_QUAD(i) w[i] *= limit / norm;
    parameter.store_weights<SPLIT>(blockIdx.x, col, w);
  }
}

extern "C" __global__ void limit_norms(Parameter parameter, Float limit) {
  await_predecessors();
  if (parameter.remainder) limit_norm<true>(parameter, limit);
  else limit_norm<false>(parameter, limit);
}
