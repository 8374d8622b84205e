// The types that kernels take as arguments, laid out as arguments.py packs them.
#pragma once
#include "ptx.cuh"

#define UNROLL _Pragma("unroll")
#define FOR_QUAD(i) UNROLL for (int i = 0; i < 4; ++i)

// Every scalar takes eight bytes, so that no struct needs padding.
template <class T>
struct alignas(8) Scalar {
  T value;
  __device__ operator T() const { return value; }
};
using Int = Scalar<int>;
using Float = Scalar<float>;

// Four neighbours in a row, from a column that is a multiple of four: what a thread works on.
struct Quad {
  float value[4];
  __device__ float& operator[](int i) { return value[i]; }
  __device__ float operator[](int i) const { return value[i]; }
};

// Edges and unaligned views are rare. Out of line, they keep the usual path short.
__device__ __noinline__ uint4 read_bytes(const char* from, int bytes) {
  unsigned half[8];
  UNROLL for (int i = 0; i < 8; ++i) half[i] = 2 * i < bytes ? ((const unsigned short*)from)[i] : 0;
  return {half[0] | half[1] << 16, half[2] | half[3] << 16, half[4] | half[5] << 16, half[6] | half[7] << 16};
}

__device__ __noinline__ void write_bytes(char* to, int bytes, uint4 bits) {
  unsigned word[4] = {bits.x, bits.y, bits.z, bits.w};
  UNROLL for (int i = 0; i < 8; ++i)
    if (2 * i < bytes) ((unsigned short*)to)[i] = word[i / 2] >> i % 2 * 16;
}

__device__ inline Quad decode(uint4 bits, bool bf16) {
  if (bf16) bits = {bits.x << 16, bits.x & 0xffff0000, bits.y << 16, bits.y & 0xffff0000};
  return {__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z), __uint_as_float(bits.w)};
}

__device__ inline uint4 encode(Quad q, bool bf16) {
  if (bf16) return {pack_bf16(q[0], q[1]), pack_bf16(q[2], q[3]), 0, 0};
  return {__float_as_uint(q[0]), __float_as_uint(q[1]), __float_as_uint(q[2]), __float_as_uint(q[3])};
}

// Splits floats into their nearest tf32 and what that leaves.
__device__ inline void split_tf32(unsigned (&high)[4], unsigned (&low)[4]) {
  FOR_QUAD(i) {
    unsigned rounded = high[i] + 0x1000 & 0xffffe000;
    low[i] = __float_as_uint(__uint_as_float(high[i]) - __uint_as_float(rounded));
    high[i] = rounded;
  }
}

struct Matrix {
  char* data;
  int rows, cols;
  int pitch;  // bytes between rows; 0 if there is one row, which then stands for every row
  short item_bytes;  // 0 for an argument that was left out
  short aligned;  // rows start at multiples of 16 bytes and may be read up to the next multiple

  __device__ explicit operator bool() const { return item_bytes; }
  __device__ bool narrow() const { return item_bytes == 2; }
  __device__ int quads_per_row() const { return (cols + 3) / 4; }
  __device__ char* address(int row, int col) const { return &at<char>(row, col * item_bytes); }

  // Tells the compiler what `form_of` in arguments.py found, so that it drops the other cases.
  __device__ void specialise(int form) { item_bytes = form / 2, aligned = form % 2; }

  template <class T>
  __device__ T& at(int row, int col) const { return ((T*)(data + (long long)row * pitch))[col]; }

  __device__ float get(int row, int col) const {
    return narrow() ? __uint_as_float(at<unsigned short>(row, col) << 16) : at<float>(row, col);
  }

  __device__ void set(int row, int col, float value) const {
    if (narrow()) at<unsigned short>(row, col) = pack_bf16(value, 0);
    else at<float>(row, col) = value;
  }

  // A quad as it is stored: nothing waits for the read until it is decoded. Past `cols` it is junk.
  __device__ uint4 fetch(int row, int col) const {
    const char* from = address(row, col);
    if (!aligned) return read_bytes(from, min(4, cols - col) * item_bytes);
    if (!narrow()) return *(const uint4*)from;
    uint2 bits = *(const uint2*)from;
    return {bits.x, bits.y, 0, 0};
  }

  __device__ void put(int row, int col, uint4 bits) const {
    char* to = address(row, col);
    if (!aligned || col + 4 > cols) write_bytes(to, min(4, cols - col) * item_bytes, bits);
    else if (narrow()) *(uint2*)to = {bits.x, bits.y};
    else *(uint4*)to = bits;
  }

  __device__ Quad load(int row, int col) const { return decode(fetch(row, col), narrow()); }
  __device__ void store(int row, int col, Quad q) const { put(row, col, encode(q, narrow())); }

  // Decodes what `fetch` gave for this column, with `filler` past the last one.
  __device__ Quad filled(uint4 bits, int col, float filler) const {
    Quad q = decode(bits, narrow());
    FOR_QUAD(i) if (col + i >= cols) q[i] = filler;
    return q;
  }

  __device__ Quad load(int row, int col, float filler) const { return filled(fetch(row, col), col, filler); }
};

struct Tick {
  Matrix counter;
  Int ahead;
  __device__ int now() const { return base() + ahead; }
  __device__ int base() const { return counter ? counter.at<int>(0, 0) : 0; }
};

// Calls visit(row, col) for this thread's share of the quads of `m`.
template <class Visit>
__device__ inline void for_each_quad(const Matrix& m, Visit visit) {
  unsigned per_row = m.quads_per_row(), count = per_row * m.rows;
  for (unsigned i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
    visit(i / per_row, i % per_row * 4);
}
