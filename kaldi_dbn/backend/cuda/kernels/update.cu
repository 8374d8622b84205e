// The gradient of a weight matrix fused with its whole update. The first blocks update the biases.
#include "gemm.cuh"
#include "parameter.cuh"

struct MatrixUpdate {
  Parameter parameter;
  Matrix rule;
  Noise noise;
  Int keeps_zeros;

  struct Shared { Rule rule; int tick_base; };
  using Fetched = Parameter::Fetched;

  __device__ Shared prepare() const { return {rule.at<Rule>(0, 0), noise.tick.base()}; }
  __device__ Fetched fetch(int row, int col) const { return parameter.fetch<BF16>(row, col); }

  __device__ void finish(int row, int col, Quad gradient, const Fetched& fetched, Shared shared) const {
    Quad weights = Parameter::weights<BF16>(fetched), velocity = decode(fetched.velocity, BF16);
    if constexpr (KEEPS_ZEROS) FOR_QUAD(i) if (weights[i] == 0) gradient[i] = velocity[i] = 0;
    shared.rule.apply(gradient, weights, velocity);
    parameter.store_weights<BF16>(row, col, weights);
    if (!parameter.velocity) return;
    int step = shared.tick_base + noise.tick.ahead;
    if constexpr (BF16) parameter.store_narrow_velocity(row, col, velocity, noise.bits(step, row, col / 4));
    else parameter.velocity.at<uint4>(row, col / 4) = encode(velocity, false);
  }
};

extern "C" __global__ __launch_bounds__(THREADS) void update(const __grid_constant__ Operands operands,
                                                             MatrixUpdate matrix, VectorUpdate first,
                                                             VectorUpdate second, Int is_ready) {
  int block = blockIdx.x, vector_blocks = first.blocks() + second.blocks();
  if (block < vector_blocks) {
    VectorUpdate vector = block < first.blocks() ? first : second;
    vector.plus.specialise(PLUS);
    vector.minus.specialise(MINUS);
    await_predecessors();
    vector.run(block < first.blocks() ? block : block - first.blocks(), (Quad*)dynamic_shared_memory());
  } else {
    matrix.parameter.velocity.specialise(VELOCITY);
    const Matrix& weights = matrix.parameter.value;
    constexpr int AHEAD = BF16 && !VELOCITY ? 8 : 4;
    gemm<AHEAD>(operands, matrix, weights.rows, weights.cols, block - vector_blocks, {false, is_ready != 0});
  }
}
