#include "runtime/abi/QuantizedFormat.h"
#include "test/unit/runtime/cpu/RoutineTest.h"

namespace berth::test {
namespace {

class QuantizedMatmulTest : public RoutineTest {
protected:
  void check(runtime::QuantizedMatmul settings, const Floats &lhs, int64_t columns) {
    const int64_t depth = lhs.sizes[1];
    SCOPED_TRACE(
        testing::PrintToString(std::tuple(settings.bits, settings.transposed, lhs.sizes, columns)));
    const int64_t rows = settings.transposed ? columns : depth;
    const int64_t blocks = ((settings.transposed ? depth : columns) + 63) / 64;
    const auto codes =
        HostTensor<int8_t>({rows, blocks * 8 * settings.bits}).randomize(random, -128, 128);
    const Floats scales = floats({rows, blocks}, {1, rows});
    const Floats addend = floats({lhs.sizes[0], columns}, {0, 1});

    Floats rhs({depth, columns});
    forEachPosition(rhs.sizes, [&](const Shape &at) {
      const auto [row, column] =
          settings.transposed ? std::pair(at[1], at[0]) : std::pair(at[0], at[1]);
      const int8_t byte = codes[{row, column * settings.bits / 8}];
      const float level = settings.bits == 8
                              ? static_cast<float>(byte)
                              : runtime::nf4Levels.of[(byte >> (column % 2 == 0 ? 4 : 0)) & 15];
      rhs[at] = level * scales[{row, column / 64}];
    });
    const Exact expected = referenceMatmul({}, lhs, rhs, addend);

    SameBits results;
    onEachDevice([&](cpu::Device &device) {
      const auto out = poisoned(Floats(expected.sizes));
      cpu::quantizedMatmul(device, settings, upload(lhs), upload(codes), upload(scales),
                           upload(addend), out, allocate(device.threads() * (64 << 10)));
      EXPECT_TRUE(matches(download(out), expected, 2e-6));
      results.expect(download(out));
    });
  }
};

TEST_F(QuantizedMatmulTest, TakesSizesThatEndInsideBlocksAndVectors) {
  for (int64_t bits : {4, 8}) {
    for (bool transposed : {false, true}) {
      check({bits, transposed}, floats({1, 1}), 1);
      check({bits, transposed}, floats({7, 64}), 128);
      check({bits, transposed}, floats({5, 411}), 147);
      check({bits, transposed}, floats({50, 70}, {1, 50}), 19);
    }
  }
}

} // namespace
} // namespace berth::test
