// Values that one block writes and others wait for, in the weights' type.
//
// Their places are first filled with a NaN that no value has, so each one announces itself. That saves the
// fence and the counter of a barrier, which take as long as all the rest of a frame.
#pragma once
#include "flags.cuh"
#include "matrix.cuh"

constexpr bool BF16 = ITEM_BYTES == 2;
constexpr unsigned BLANK = 0xffffffff, USUAL_NAN = 0x7fffffff;

__device__ inline void send(const Matrix& m, int row, int col, float value) {
  if (value != value) value = __uint_as_float(USUAL_NAN);
  if constexpr (BF16) post(&m.at<unsigned short>(row, col), pack_bf16(value, 0));
  else post(&m.at<unsigned>(row, col), __float_as_uint(value));
}

__device__ inline bool has_blank(uint4 piece) {
  if constexpr (!BF16) return max(max(piece.x, piece.y), max(piece.z, piece.w)) == BLANK;
  unsigned largest = __vmaxu2(__vmaxu2(piece.x, piece.y), __vmaxu2(piece.z, piece.w));
  return max(largest >> 16, largest & 0xffff) == BLANK >> 16;
}

// Waits for the 16 bytes at each `address(i)`, or gives zeros where that is null.
template <int COUNT, class Address>
__device__ inline void receive(uint4 (&pieces)[COUNT], Address address) {
  bool is_complete;
  do {
    UNROLL for (int i = 0; i < COUNT; ++i) pieces[i] = address(i) ? peek(address(i)) : uint4{};
    is_complete = true;
    UNROLL for (int i = 0; i < COUNT; ++i) is_complete &= !has_blank(pieces[i]);
  } while (!is_complete);
  __syncwarp();
}

// For what an earlier kernel wrote.
__device__ inline float get_operand(Matrix m, int row, int col) {
  m.item_bytes = ITEM_BYTES;
  return m.get(row, col);
}
