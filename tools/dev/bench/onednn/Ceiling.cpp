// Prints the FLOPs a second of oneDNN's large matmul, in f32 and in bf16: the better of a plain
// weight and one that is packed beforehand. A type that this CPU lacks gives 0.

#include "Timing.h"

#include <cstdio>

using namespace berth::bench;
using dnnl::memory;

static double measure(memory::data_type type) {
  constexpr int64_t size = 2048;
  const auto square = [](memory::data_type type, memory::format_tag tag = memory::format_tag::ab) {
    return memory::desc({size, size}, type, tag);
  };
  OneDnn oneDnn;
  Buffers buffers;
  const auto random = [&](const memory::desc &layout) {
    const memory::desc plain = square(memory::data_type::f32);
    memory source(plain, oneDnn.engine, buffers.take(plain.get_size()));
    memory result(layout, oneDnn.engine, buffers.take(layout.get_size()));
    dnnl::reorder(source, result).execute(oneDnn.stream, source, result);
    return result;
  };

  std::vector<Work> contenders;
  for (const auto tag : {memory::format_tag::ab, memory::format_tag::any}) {
    const dnnl::matmul::primitive_desc product(
        {square(type), square(type, tag), square(memory::data_type::f32)}, oneDnn.engine,
        /*allow_empty=*/true);
    if (!product)
      return 0;
    contenders.push_back(
        oneDnn.toRun(dnnl::matmul(product), {{DNNL_ARG_SRC, random(product.src_desc())},
                                             {DNNL_ARG_WEIGHTS, random(product.weights_desc())},
                                             {DNNL_ARG_DST, random(product.dst_desc())}}));
  }
  return 2.0 * size * size * size / std::ranges::min(timeInTurns(contenders, 6));
}

int main() {
  std::printf("%g %g\n", measure(memory::data_type::f32), measure(memory::data_type::bf16));
}
