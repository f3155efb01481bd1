// Every arrangement of a tile gives each thread its own row and lane, and reduces within rows.

#include "runtime/abi/cuda/Tile.h"

#include "test/simulator/Machine.h"

#include <gmock/gmock.h>

namespace berth::cuda {
namespace {

/// Two reductions in a row, which share their memory, and a combination that does not commute.
template <typename TileType, int Width>
__global__ void reduceKernel(int *out) {
  int position = TileType::template row<int>() * Width + TileType::lane();
  int sum = 0;
  for (int factor = 1; factor <= 2; ++factor)
    sum += TileType::reduce(position * factor, std::plus());
  out[2 * position] = sum;
  out[2 * position + 1] = TileType::reduce(position, [](int first, int) { return first; });
}

template <int Rows, int Width, Adjacent Order>
void expectReduces() {
  SCOPED_TRACE(testing::Message() << Rows << " rows by " << Width);
  constexpr int blocks = 3;
  std::vector<int> expected;
  for (int position = 0; position < blocks * Rows * Width; ++position) {
    int first = position / Width * Width;
    expected.push_back(3 * (first * Width + Width * (Width - 1) / 2));
    expected.push_back(first);
  }

  simulator::reset();
  std::vector<int> actual(expected.size());
  size_t bytes = actual.size() * sizeof(int);
  int *out = nullptr;
  void *arguments[] = {static_cast<void *>(&out)};
  ASSERT_EQ(cudaMalloc(&out, bytes), cudaSuccess);
  cudaLaunchKernel(reduceKernel<Tile<Rows, Width, Order>, Width>, blocks, Rows * Width, arguments);
  cudaMemcpyAsync(actual.data(), out, bytes, cudaMemcpyDeviceToHost);
  ASSERT_STREQ(cudaGetErrorString(cudaStreamSynchronize(nullptr)), "no error");
  EXPECT_EQ(actual, expected);
}

template <Adjacent Order>
void expectAllShapesReduce() {
  expectReduces<256, 1, Order>();
  expectReduces<8, 4, Order>();
  expectReduces<64, 4, Order>();
  expectReduces<32, 16, Order>();
  expectReduces<8, 32, Order>();
  expectReduces<8, 64, Order>();
  expectReduces<2, 128, Order>();
  expectReduces<1, 32, Order>();
  expectReduces<1, 512, Order>();
}

TEST(Tile, ReducesWithLanesAdjacent) { expectAllShapesReduce<Adjacent::Lanes>(); }
TEST(Tile, ReducesWithRowsAdjacent) { expectAllShapesReduce<Adjacent::Rows>(); }

} // namespace
} // namespace berth::cuda
