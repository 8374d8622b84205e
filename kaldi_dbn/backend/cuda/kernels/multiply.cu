// A matrix product fused with bias, activation or its slope, and sampling.
#include "epilogue.cuh"
#include "gemm.cuh"

extern "C" __global__ __launch_bounds__(THREADS) void multiply(const __grid_constant__ Operands operands,
                                                               Output output, Int b_is_ready) {
  // A kernel this short runs most of its instructions once, so each one that is left out counts.
  Epilogue& epilogue = output.epilogue;
  output.out.specialise(OUT);
  epilogue.scale.specialise(SCALE);
  epilogue.bias.specialise(BIAS);
  epilogue.addend.specialise(ADDEND);
  epilogue.slope_at.specialise(SLOPE_AT);
  epilogue.sampling.samples.specialise(SAMPLES);
  epilogue.activation = {ACTIVATION};
  epilogue.sampling.is_gaussian = {IS_GAUSSIAN};
  gemm<4>(operands, output, output.out.rows, output.out.cols, blockIdx.x, {b_is_ready != 0, false});
}
