// Kernels that add up the columns of a matrix, or all of it.
#include "parameter.cuh"
#include "reduce.cuh"

extern "C" __global__ void update_vector(VectorUpdate vector) {
  __shared__ Quad sums[1024];
  await_predecessors();
  vector.run(blockIdx.x, sums);
}

// A row of `out` for each block: minimum, maximum and the sums of the first four powers.
extern "C" __global__ void power_sums(Matrix x, Matrix out) {
  await_predecessors();
  float lowest = x.get(0, 0), highest = lowest;
  double sums[4] = {};
  for_each_quad(x, [&](int row, int col) {
    Quad q = x.load(row, col);
    FOR_QUAD(i) if (col + i < x.cols) {
      lowest = min(lowest, q[i]), highest = max(highest, q[i]);
      double power = 1;
      FOR_QUAD(exponent) sums[exponent] += power *= q[i];
    }
  });
  lowest = block_total(lowest, Min{}), highest = block_total(highest, Max{});
  reduce_block(sums, Sum{});
  if (threadIdx.x > 0) return;
  out.at<double>(blockIdx.x, 0) = lowest, out.at<double>(blockIdx.x, 1) = highest;
  FOR_QUAD(exponent) out.at<double>(blockIdx.x, 2 + exponent) = sums[exponent];
}

struct Assessment {
  Matrix schedule, rules, log;
  Int guarded;
  Float l2_penalty;
};

enum { DATA, DATA_SQUARED, MODEL, MODEL_SQUARED, ERROR_SQUARED, SUM_COUNT };

__device__ inline float deviation(double sum, double squares, double count) {
  return sqrtf(max(0.0, squares * count - sum * sum)) / (float)count;
}

// Each block leaves its sums in a row of `partial`. The one that finishes last adds the rows in
// order, so the result does not depend on which one that is.
extern "C" __global__ void assess(Matrix data, Matrix model, Assessment assessment, Tick tick, Matrix partial,
                                  Matrix finished) {
  await_predecessors();
  int base = tick.base();
  float rate = assessment.schedule.at<float>(0, 0), momentum = assessment.schedule.at<float>(0, 1);
  float sums[SUM_COUNT] = {};
  for_each_quad(data, [&](int row, int col) {
    uint4 fetched[] = {data.fetch(row, col), model.fetch(row, col)};
    Quad v = data.filled(fetched[0], col, 0), m = model.filled(fetched[1], col, 0);
    FOR_QUAD(i) {
      sums[DATA] += v[i], sums[DATA_SQUARED] += v[i] * v[i];
      sums[MODEL] += m[i], sums[MODEL_SQUARED] += m[i] * m[i];
      sums[ERROR_SQUARED] += (m[i] - v[i]) * (m[i] - v[i]);
    }
  });
  reduce_block(sums, Sum{});
  if (threadIdx.x >= 32) return;
  unsigned place = 0;
  if (threadIdx.x == 0) {
    UNROLL for (int i = 0; i < SUM_COUNT; ++i) partial.at<volatile float>(blockIdx.x, i) = sums[i];
    __threadfence();
    place = atomicInc(&finished.at<unsigned>(0, 0), gridDim.x - 1);  // wraps to 0 for the next launch
  }
  if (reduce_warp(place, Sum{}) != gridDim.x - 1) return;

  __threadfence();
  double totals[SUM_COUNT] = {};
  for (int block = threadIdx.x; block < gridDim.x; block += 32)
    UNROLL for (int i = 0; i < SUM_COUNT; ++i) totals[i] += partial.at<volatile float>(block, i);
  UNROLL for (int i = 0; i < SUM_COUNT; ++i) totals[i] = reduce_warp(totals[i], Sum{});
  if (threadIdx.x > 0) return;

  double count = (double)data.rows * data.cols;
  float data_deviation = assessment.guarded ? deviation(totals[DATA], totals[DATA_SQUARED], count) : 0;
  float model_deviation = assessment.guarded ? deviation(totals[MODEL], totals[MODEL_SQUARED], count) : 0;
  bool blowing_up = model_deviation > 2 * data_deviation;
  Rule rule = {momentum, rate / data.rows, 0, 1, 1, 0};
  if (blowing_up) {
    rule = {0, 0, 0, data_deviation / model_deviation, 0, 0};
    assessment.schedule.at<float>(0, 0) = rate *= 0.9f;
  }
  assessment.rules.at<Rule>(1, 0) = rule;
  if (!blowing_up) rule.decay = -rate * assessment.l2_penalty;
  assessment.rules.at<Rule>(0, 0) = rule;
  int step = base + tick.ahead;
  assessment.log.store(step, 0, {(float)totals[ERROR_SQUARED] / 2, data_deviation, model_deviation, rate});
}
