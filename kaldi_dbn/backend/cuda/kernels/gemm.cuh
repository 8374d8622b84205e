// The one matrix product.
//
// A block streams tiles of both operands through a ring of shared memory. Its warps divide the output
// tile and, for small products, the depth. Their sums meet in shared memory, and from there each thread
// hands whole quads to a sink, which stores them or updates weights with them. For a deep product with few
// outputs, a cluster of SPLITS blocks divides the depth further, and each finishes some of the tile's rows.
#pragma once
#include "accumulate.cuh"

struct Product {
  Matrix a, b;
};

// The gradient of an RBM is a difference of two products. With BULK, the maps take the matrices' place.
struct Operands {
  TensorMap maps[PRODUCTS][2];
  Product products[PRODUCTS];  // of two, the first is subtracted

  __device__ int depth() const { return A_DEPTH_IN_ROWS ? products[0].a.rows : products[0].a.cols; }
};

// The tiles on their way through shared memory, one product after the other.
struct Ring {
  const Operands& operands;
  int first_row, first_col, split;
  Arrival* arrivals;
  int early_tiles;  // of b, which start before the kernel ahead has ended
  int per_product = (operands.depth() + SPLITS * TILE_K - 1) / (SPLITS * TILE_K);
  int tiles = PRODUCTS * per_product;

  static __device__ TileA a(unsigned tile) {
    return {dynamic_shared_memory() + tile % STAGES * (TileA::BYTES + TileB::BYTES)};
  }
  static __device__ TileB b(unsigned tile) { return {a(tile).memory + TileA::BYTES}; }

  // Does what it can while the kernels ahead still run.
  __device__ void open() const {
    if constexpr (BULK) {
      if (threadIdx.x == 0) {
        UNROLL for (int i = 0; i < 2 * PRODUCTS; ++i) operands.maps[i / 2][i % 2].prefetch();
        UNROLL for (int stage = 0; stage < STAGES; ++stage) arrivals[stage].create();
#pragma unroll 1
        for (int tile = 0; tile < min(early_tiles, tiles); ++tile) start_b(tile);
      }
    }
  }

  __device__ void fill() const {
#pragma unroll 1
    for (int tile = 0; tile < STAGES - 1; ++tile) start(tile);
  }

  __device__ int product_of(int tile) const { return PRODUCTS > 1 && tile >= per_product; }
  __device__ int k_of(int tile) const { return (tile + (split - product_of(tile)) * per_product) * TILE_K; }

  __device__ void start_b(int tile) const {
    Arrival& arrival = arrivals[tile % STAGES];
    arrival.announce(TileA::BYTES + TileB::BYTES);
    b(tile).load_in_bulk(operands.maps[product_of(tile)][1], first_col, k_of(tile), arrival);
  }

  __device__ void start(int tile) const {
    int which = product_of(tile), k = k_of(tile);
    if constexpr (BULK) {
      if (tile >= tiles || threadIdx.x > 0) return;
      if (tile >= early_tiles) start_b(tile);
      a(tile).load_in_bulk(operands.maps[which][0], first_row, k, arrivals[tile % STAGES]);
    } else {
      if (tile < tiles) {
        a(tile).load(operands.products[which].a, first_row, k);
        b(tile).load(operands.products[which].b, first_col, k);
      }
      close_copy_group();
    }
  }

  // Waits for `tile`, and refills the stage of the one before.
  __device__ void advance_to(int tile) const {
    if constexpr (!BULK) await_copy_groups<STAGES - 2>();
    __syncthreads();
    start(tile + STAGES - 1);
    if constexpr (BULK) arrivals[tile % STAGES].await(tile / STAGES);
  }
};

constexpr int SUM_PITCH = TILE_N + 8;

// Leaves this block's tile of the result in shared memory, as WARPS_K layers still to be added.
__device__ inline void multiply_tile(const Ring& ring) {
  unsigned warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // so the compiler knows that all lanes agree
  unsigned m = warp % WARPS_M * WARP_M, n = warp / WARPS_M % WARPS_N * WARP_N;
  unsigned layer = warp / (WARPS_M * WARPS_N);
  Sums sums = {};
#pragma unroll 1
  for (int tile = 0; tile < ring.tiles; ++tile) {
    ring.advance_to(tile);
    accumulate(sums, ring.a(tile), ring.b(tile), m, n, layer);
    if (PRODUCTS > 1 && tile + 1 == ring.per_product) FOR_SUMS(i, j, e) sums[i][j][e] = -sums[i][j][e];
  }

  __syncthreads();
  unsigned row = layer * TILE_M + m + threadIdx.x % 32 / 4, col = n + threadIdx.x % 4 * 2;
  float* mine = (float*)dynamic_shared_memory() + row * SUM_PITCH + col;
  FOR_SUMS(i, j, e) if (e % 2 == 0)
    *(float2*)(mine + (16 * i + 4 * e) * SUM_PITCH + 8 * j) = {sums[i][j][e], sums[i][j][e + 1]};
  if constexpr (SPLITS > 1) await_cluster();
  else __syncthreads();
}

__device__ inline Quad total_at(int row, int col) {
  Quad total{};
  UNROLL for (int split = 0; split < SPLITS; ++split) UNROLL for (int layer = 0; layer < WARPS_K; ++layer) {
    const float* sums = (float*)dynamic_shared_memory() + (layer * TILE_M + row) * SUM_PITCH + col;
    float4 part;
    if constexpr (SPLITS > 1) part = read_from_block(split, sums);
    else part = *(float4*)sums;
    total = {total[0] + part.x, total[1] + part.y, total[2] + part.z, total[3] + part.w};
  }
  return total;
}

// What the kernels ahead do not write, and so may be read while they still run.
struct Ready {
  bool b, sink;
};

// The sink's own reads start AHEAD quads before their use, the first ones before the product.
template <int AHEAD, class Sink>
__device__ inline void gemm(const Operands& operands, const Sink& sink, int rows, int cols, int block,
                            Ready ready) {
  int split = (unsigned)block % SPLITS;
  block = (unsigned)block / SPLITS;
  // Neighbouring blocks share a tile of the larger operand.
  int down = (rows + TILE_M - 1) / TILE_M, across = (cols + TILE_N - 1) / TILE_N;
  int first_row = (rows < cols ? block % down : block / across) * TILE_M;
  int first_col = (rows < cols ? block / down : block % across) * TILE_N;

  constexpr int OWN_ROWS = TILE_M / SPLITS, ROWS_AT_ONCE = THREADS / (TILE_N / 4);
  constexpr int QUADS = (OWN_ROWS + ROWS_AT_ONCE - 1) / ROWS_AT_ONCE, BATCH = QUADS < AHEAD ? QUADS : AHEAD;
  int tile_row = split * OWN_ROWS + threadIdx.x / (TILE_N / 4), tile_col = threadIdx.x % (TILE_N / 4) * 4;
  int col = first_col + tile_col, row_limit = col < cols ? min((split + 1) * OWN_ROWS, rows - first_row) : 0;

  __shared__ Arrival arrivals[STAGES];
  Ring ring{operands, first_row, first_col, split, arrivals, ready.b ? STAGES : 0};
  ring.open();

  typename Sink::Fetched fetched[BATCH];
  auto fetch_first_batch = [&] {
    UNROLL for (int i = 0, row = tile_row; i < BATCH; ++i, row += ROWS_AT_ONCE)
      if (row < row_limit) fetched[i] = sink.fetch(first_row + row, col);
  };
  if (ready.sink) fetch_first_batch();
  await_predecessors();
  ring.fill();
  typename Sink::Shared shared = sink.prepare();
  if (!ready.sink) fetch_first_batch();

  multiply_tile(ring);

#pragma unroll 1
  for (; tile_row < row_limit; tile_row += BATCH * ROWS_AT_ONCE) {
    UNROLL for (int i = 0; i < BATCH; ++i) {
      int row = tile_row + i * ROWS_AT_ONCE;
      if (row >= row_limit) break;
      typename Sink::Fetched current = fetched[i];
      if (int later = row + BATCH * ROWS_AT_ONCE; QUADS > BATCH && later < row_limit)
        fetched[i] = sink.fetch(first_row + later, col);
      sink.finish(first_row + row, col, total_at(row, tile_col), current, shared);
    }
  }
  if constexpr (SPLITS > 1) outlast_cluster();
}
