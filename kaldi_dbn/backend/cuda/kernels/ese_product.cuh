// ESE's sparse product, exact in integers. ese/program.py defines the operands.
#pragma once
#include "matrix.cuh"

constexpr int THREADS = 1024;
constexpr int LANES = 4;  // channels that share each entry
constexpr int SEGMENT_LENGTH = 16;
constexpr int BANKS = 64 / LANES;  // columns of a vector that shared memory can deliver at once
constexpr int COLUMN_BITS = 20;

using Wide = long long;

template <class T>
struct alignas(LANES * sizeof(T)) Lanes {
  T lane[LANES];
};

template <class T>
__device__ inline T* items(const Matrix& m) { return (T*)m.data; }

__device__ inline int own_lane() { return threadIdx.x % LANES; }

// Calls visit(i) for this thread's share of `count` items, in its own lane.
template <class Visit>
__device__ inline void in_own_lane(int count, Visit visit) {
  _Pragma("unroll 1") for (int i = threadIdx.x / LANES; i < count; i += THREADS / LANES) visit(i);
}

__device__ inline Wide rescale(Wide value, int dropped_bits) {
  return dropped_bits > 0 ? ((value >> (dropped_bits - 1)) + 1) >> 1 : value << -dropped_bits;
}

struct Range {
  int first, count;
  __device__ Range share(int part, int parts) const {
    int start = count * part / parts;
    return {start, count * (part + 1) / parts - start};
  }
};

// Four entries of a segment. Those of 32 segments lie side by side, for a warp to read at once.
struct alignas(16) Entries {
  unsigned weights[2], columns[2];  // two in each word
  __device__ static int index(int segment, int quad) {
    return (segment & ~31) * (SEGMENT_LENGTH / 4) + 32 * quad + (segment & 31);
  }
};

// Adds two weights times two inputs, whose low bytes are in the low half of `bytes`.
__device__ inline void add_pair(unsigned weights, unsigned bytes, int& low, int& high) {
  asm("dp2a.lo.s32.u32 %0, %2, %3, %0; dp2a.hi.s32.s32 %1, %2, %3, %1;"
      : "+r"(low), "+r"(high) : "r"(weights), "r"(bytes));
}

__device__ inline Lanes<int> sum_segment(const Entries* entries, int segment, const Lanes<short>* x) {
  struct alignas(2 * LANES) Words { unsigned word[LANES / 2]; };
  Lanes<int> low = {}, high = {};
  UNROLL for (int quad = 0; quad < SEGMENT_LENGTH / 4; ++quad) {
    uint4 bits = __ldg((const uint4*)entries + Entries::index(segment, quad));
    Entries four = {{bits.x, bits.y}, {bits.z, bits.w}};
    UNROLL for (int pair = 0; pair < 2; ++pair) {
      Words a = ((const Words*)x)[four.columns[pair] & 0xffff];
      Words b = ((const Words*)x)[four.columns[pair] >> 16];
      UNROLL for (int n = 0; n < LANES; ++n) {
        unsigned bytes = __byte_perm(a.word[n / 2], b.word[n / 2], n % 2 ? 0x7362 : 0x5140);
        add_pair(four.weights[pair], bytes, low.lane[n], high.lane[n]);
      }
    }
  }
  UNROLL for (int n = 0; n < LANES; ++n) low.lane[n] += 256u * high.lane[n];
  return low;
}

struct Product {
  Matrix entries, rows;
  __device__ int4 row(int number) const { return __ldg(items<int4>(rows) + number); }
};

// The rows of a product that one block computes. Their entries stay in its L1 cache from frame to frame.
struct Share {
  const Product& product;
  Range rows;
  int first_segment = product.row(rows.first).x, end_segment = product.row(rows.first + rows.count - 1).y;

  // Calls finish(row, sum) in the thread that `in_own_lane` gives the row to.
  template <class Finish>
  __device__ void multiply(const Lanes<short>* x, Lanes<int>* partial_sums, Finish finish) const {
    __syncthreads();
    for (int segment = (first_segment & ~31) + threadIdx.x; segment < end_segment; segment += THREADS)
      if (segment >= first_segment)
        partial_sums[segment - first_segment] = sum_segment(items<Entries>(product.entries), segment, x);
    __syncthreads();
    in_own_lane(rows.count, [&](int i) {
      auto [first, end, dropped_bits, bias] = product.row(rows.first + i);
      const int* partial = &partial_sums[first - first_segment].lane[own_lane()];
      Wide sum = 0;
      _Pragma("unroll 1") for (int left = end - first; left > 0; left -= 2, partial += 2 * LANES)
        sum += (Wide)partial[0] + (left > 1 ? partial[LANES] : 0);
      finish(i, rescale(sum, dropped_bits) + bias);
    });
  }
};

// Orders each segment's entries so that the threads which read a vector together seldom ask for one bank.
// A thread takes BANKS segments; at each step they choose in turn, the busiest bank that is still free.
extern "C" __global__ void arrange(Matrix lines, Matrix arranged) {
  await_predecessors();
  constexpr int TAKEN = 2 * BANKS * SEGMENT_LENGTH;
  int first = (blockIdx.x * blockDim.x + threadIdx.x) * BANKS, count = min(BANKS, lines.rows - first);
  int left[BANKS] = {}, cost[BANKS];
  for (int i = 0; i < count * SEGMENT_LENGTH; ++i)
    if (int entry = lines.at<int>(first, i)) ++left[entry & (BANKS - 1)];

  for (int step = 0; step < SEGMENT_LENGTH; ++step) {
    for (int bank = 0; bank < BANKS; ++bank) cost[bank] = -left[bank];
    auto cost_of = [&](int entry) { return entry ? cost[entry & (BANKS - 1)] : 0; };
    for (int turn = 0; turn < count; ++turn) {
      int *line = &lines.at<int>(first + (turn + 5 * step) % count, 0), best = step;
      for (int place = step; place < SEGMENT_LENGTH; ++place)
        if (cost_of(line[place]) < cost_of(line[best])) best = place;
      int entry = line[best];
      line[best] = line[step], line[step] = entry;
      if (entry) cost[entry & (BANKS - 1)] += TAKEN, --left[entry & (BANKS - 1)];
    }
    int spare = 0;  // the column that padding reads
    for (int bank = 0; bank < BANKS; ++bank) spare = cost[bank] < cost[spare] ? bank : spare;
    for (int segment = first; segment < first + count; ++segment) {
      int entry = lines.at<int>(segment, step);
      short* four = (short*)(items<Entries>(arranged) + Entries::index(segment, step / 4));
      four[step % 4] = entry >> COLUMN_BITS, four[4 + step % 4] = entry ? entry : spare;
    }
  }
}
