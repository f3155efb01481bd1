// Times Berth's matmul and convolutions beside oneDNN's, once their results agree.
//
// Each line of input is a routine's name, its workspace in bytes, whether it adds to its result,
// the eight numbers of a window, and three views: the rank, the sizes and the strides. Each line of
// output has Berth's seconds and oneDNN's.

#include "Timing.h"
#include "runtime/cpu/Device.h"

#include <bit>
#include <cmath>
#include <iostream>

namespace berth::bench {
namespace {

using dnnl::memory;
using Tensor = runtime::View<float>;
constexpr auto f32 = memory::data_type::f32;

struct Call {
  std::string routine;
  runtime::Workspace workspace;
  bool accumulates = false;
  runtime::Window window;
  Tensor first, second, result;
};

int64_t extentOf(const Tensor &tensor) {
  int64_t last = 0;
  for (int axis = 0; axis < tensor.rank; ++axis)
    last += (tensor.sizes[axis] - 1) * tensor.strides[axis];
  return last + 1;
}

bool read(Call &call, Buffers &buffers) {
  if (!(std::cin >> call.routine >> call.workspace.bytes >> call.accumulates))
    return false;
  call.workspace.data = buffers.take(call.workspace.bytes);
  runtime::Window &window = call.window;
  for (int64_t *pair : {window.size, window.stride, window.before, window.dilation})
    std::cin >> pair[0] >> pair[1];
  for (Tensor *tensor : {&call.first, &call.second, &call.result}) {
    std::cin >> tensor->rank;
    for (int64_t *numbers : {tensor->sizes, tensor->strides})
      for (int axis = 0; axis < tensor->rank; ++axis)
        std::cin >> numbers[axis];
    tensor->data = buffers.take(extentOf(*tensor) * sizeof(float));
  }
  return true;
}

void runBerth(cpu::Device &device, const Call &call) {
  const auto in = [](const Tensor &x) { return std::bit_cast<runtime::View<const float>>(x); };
  const auto run = [&](auto routine, const auto &settings) {
    routine(device, settings, in(call.first), in(call.second),
            in(call.accumulates ? call.result : Tensor{}), call.result, call.workspace);
  };
  if (call.routine == "matmul")
    run([](auto &&...arguments) { cpu::matmul(arguments...); }, runtime::Matmul{});
  else if (call.routine == "convolution")
    run([](auto &&...arguments) { cpu::convolution(arguments...); }, call.window);
  else if (call.routine == "convolutionInputGradient")
    run([](auto &&...arguments) { cpu::convolutionInputGradient(arguments...); }, call.window);
  else
    run([](auto &&...arguments) { cpu::convolutionWeightGradient(arguments...); }, call.window);
}

/// The ways in which oneDNN can do a call. `finish` then puts the result where Berth's goes.
struct Rivals {
  std::vector<Work> ways;
  Work finish = [] {};
};

/// Both the primitive and the BLAS call, on the operands as they lie.
Rivals matmulRivals(OneDnn &oneDnn, const Call &call) {
  const auto wrap = [&](const Tensor &x) {
    return memory({{x.sizes, x.sizes + x.rank}, f32, memory::dims(x.strides, x.strides + x.rank)},
                  oneDnn.engine, x.data);
  };
  const memory lhs = wrap(call.first), rhs = wrap(call.second), out = wrap(call.result);
  dnnl::post_ops after;
  if (call.accumulates)
    after.append_sum();
  dnnl::primitive_attr attributes;
  attributes.set_post_ops(after);
  const dnnl::matmul::primitive_desc product({lhs.get_desc(), rhs.get_desc(), out.get_desc()},
                                             attributes, oneDnn.engine);
  Rivals rivals;
  // Its reference code, which takes the layouts that nothing else does, would take minutes.
  if (call.result.rank > 2 || !std::string_view(product.impl_info_str()).starts_with("ref"))
    rivals.ways.push_back(
        oneDnn.toRun(dnnl::matmul(product),
                     {{DNNL_ARG_SRC, lhs}, {DNNL_ARG_WEIGHTS, rhs}, {DNNL_ARG_DST, out}}));
  if (call.result.rank == 2)
    rivals.ways.emplace_back([&call] {
      const auto order = [](const Tensor &x) { return x.strides[1] == 1 ? 'N' : 'T'; };
      const auto leading = [](const Tensor &x) {
        const int outer = x.strides[1] == 1 ? 0 : 1;
        return std::max(x.strides[outer], x.sizes[1 - outer]);
      };
      const Tensor &a = call.first, &b = call.second, &c = call.result;
      dnnl::sgemm(order(a), order(b), c.sizes[0], c.sizes[1], a.sizes[1], 1, a.data, leading(a),
                  b.data, leading(b), call.accumulates ? 1 : 0, c.data, c.sizes[1]);
    });
  return rivals;
}

/// Images are channels-last, as Berth's are. The weight has the layout that oneDNN asks for, and
/// converting it is not timed.
Rivals convolutionRivals(OneDnn &oneDnn, Buffers &buffers, const Call &call) {
  const bool forward = call.routine == "convolution";
  const bool ofWeight = call.routine == "convolutionWeightGradient";
  const Tensor &input = forward || ofWeight ? call.first : call.result;
  const Tensor &out = forward ? call.result : ofWeight ? call.second : call.first;
  const Tensor &weight = ofWeight ? call.result : call.second;

  const auto image = [&](const Tensor &x) {
    return memory({{x.sizes[0], x.sizes[3], x.sizes[1], x.sizes[2]}, f32, memory::format_tag::nhwc},
                  oneDnn.engine, x.data);
  };
  const memory source = image(input), destination = image(out);
  const int64_t groups = input.sizes[3] / weight.sizes[1];
  memory::dims shape(weight.sizes, weight.sizes + 4);
  shape[0] /= groups;
  if (groups > 1)
    shape.insert(shape.begin(), groups);
  memory plain({shape, f32, groups > 1 ? memory::format_tag::goihw : memory::format_tag::oihw},
               oneDnn.engine, weight.data);

  memory::dims stride, gaps, before, after;
  for (const int axis : {0, 1}) {
    const runtime::Window &window = call.window;
    const int64_t reach = ((out.sizes[axis + 1] - 1) * window.stride[axis]) +
                          ((window.size[axis] - 1) * window.dilation[axis]) + 1;
    stride.push_back(window.stride[axis]);
    gaps.push_back(window.dilation[axis] - 1);
    before.push_back(window.before[axis]);
    after.push_back(std::max<int64_t>(0, reach - window.before[axis] - input.sizes[axis + 1]));
  }
  const auto describe = [&]<typename Primitive>(auto... kind) {
    return typename Primitive::desc(kind..., dnnl::algorithm::convolution_direct, source.get_desc(),
                                    {shape, f32, memory::format_tag::any}, destination.get_desc(),
                                    stride, gaps, before, after);
  };
  const auto reorder = [&oneDnn](memory from, memory to) {
    dnnl::reorder(from, to).execute(oneDnn.stream, from, to);
  };
  const auto packed = [&](const memory::desc &layout) {
    memory result(layout, oneDnn.engine, buffers.take(layout.get_size()));
    reorder(plain, result);
    return result;
  };

  using Forward = dnnl::convolution_forward;
  const Forward::primitive_desc hint(
      describe.operator()<Forward>(dnnl::prop_kind::forward_training), oneDnn.engine);
  if (forward)
    return {{oneDnn.toRun(Forward(hint), {{DNNL_ARG_SRC, source},
                                          {DNNL_ARG_WEIGHTS, packed(hint.weights_desc())},
                                          {DNNL_ARG_DST, destination}})}};
  if (!ofWeight) {
    using Backward = dnnl::convolution_backward_data;
    const Backward::primitive_desc plan(describe.operator()<Backward>(), oneDnn.engine, hint);
    return {{oneDnn.toRun(Backward(plan), {{DNNL_ARG_DIFF_SRC, source},
                                           {DNNL_ARG_WEIGHTS, packed(plan.weights_desc())},
                                           {DNNL_ARG_DIFF_DST, destination}})}};
  }
  using Backward = dnnl::convolution_backward_weights;
  const Backward::primitive_desc plan(describe.operator()<Backward>(), oneDnn.engine, hint);
  const memory gradient = packed(plan.diff_weights_desc());
  return {{oneDnn.toRun(Backward(plan), {{DNNL_ARG_SRC, source},
                                         {DNNL_ARG_DIFF_WEIGHTS, gradient},
                                         {DNNL_ARG_DIFF_DST, destination}})},
          [=] { reorder(gradient, plain); }};
}

void requireAgreement(const Call &call, const Work &ours, const Rivals &rivals) {
  const std::span result(call.result.data, extentOf(call.result));
  std::ranges::fill(result, 0);
  ours();
  const std::vector expected(result.begin(), result.end());
  for (const Work &way : rivals.ways) {
    std::ranges::fill(result, 0);
    way();
    rivals.finish();
    double error = 0, norm = 0;
    for (size_t i = 0; i < result.size(); ++i) {
      error += (result[i] - expected[i]) * (result[i] - expected[i]);
      norm += expected[i] * expected[i];
    }
    if (!(std::sqrt(error) <= 1e-3 * std::sqrt(norm)))
      throw std::runtime_error("Berth and oneDNN disagree on a " + call.routine);
  }
}

} // namespace
} // namespace berth::bench

int main(int argc, char **argv) {
  using namespace berth;
  using namespace berth::bench;
  if (argc != 3) {
    std::cerr << "usage: compare THREADS ROUNDS < CALLS\n";
    return 2;
  }
  std::unique_ptr<runtime::Device> device;
  if (const auto status = cpu::createDevice({.threads = std::stoi(argv[1])}, device); !status.ok())
    throw std::runtime_error(status.message());
  OneDnn oneDnn;
  for (;;) {
    Buffers buffers;
    Call call;
    if (!read(call, buffers))
      return 0;
    const Work ours = [&] { runBerth(static_cast<cpu::Device &>(*device), call); };
    Rivals rivals = call.routine == "matmul" ? matmulRivals(oneDnn, call)
                                             : convolutionRivals(oneDnn, buffers, call);
    requireAgreement(call, ours, rivals);
    rivals.ways.insert(rivals.ways.begin(), ours);
    const std::vector<double> seconds = timeInTurns(rivals.ways, std::stoi(argv[2]));
    std::cout << seconds[0] << ' ' << *std::min_element(seconds.begin() + 1, seconds.end()) << '\n';
  }
}
