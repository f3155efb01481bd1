// Convolution and its two gradients, as products on cuBLAS where cuDNN does not take them.
//
// The matrix of patches has a row for each pixel of the features, laid out as a filter is, so
// weights are read and written where they lie. It exists only in blocks that fill the workspace,
// and not at all for a 1 x 1 window. Groups too narrow for a product have direct kernels. Every sum
// has one owner and a fixed order. Sums are in f32; only an element of a 16-bit image whose windows
// lie in several blocks is rounded once for each.

#include "runtime/abi/cuda/Routines.h"
#include "runtime/abi/cuda/Tile.h"
#include "runtime/cuda/CudnnCall.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Strided.h"
#include "runtime/cuda/Windows.h"

#include <algorithm>

namespace berth::cuda {

using runtime::Status;
using Kind = CudnnGraph::Kind;

namespace {

struct Convolution : Windows {
  Convolution(const runtime::Window &window, const int64_t *imageSizes, const int64_t *weightSizes,
              const int64_t *featureSizes)
      : Windows(window, imageSizes, featureSizes), groupChannels(weightSizes[1]),
        groups(channels / groupChannels), groupFilters(filters / groups) {}

  /// The elements of one filter.
  BERTH_INLINE int64_t depth() const { return groupChannels * taps(); }
  bool isNarrow() const { return groups > 1 && groupChannels <= 4 && groupFilters <= 4; }

  bool isPointwise() const {
    auto isIdentity = [](const runtime::WindowAxis &axis) {
      return axis.taps == 1 && axis.stride == 1 && axis.before == 0 && axis.windows == axis.length;
    };
    return isIdentity(rows) && isIdentity(columns);
  }

  // A matrix for each group.

  template <typename T>
  View<T> patchMatrices(T *data, int64_t pixels) const {
    return {data, 3, {groups, pixels, depth()}, {depth(), groups * depth(), 1}};
  }
  template <typename T>
  View<T> featureMatrices(T *data, int64_t first, int64_t pixels) const {
    return {data + first * filters, 3, {groups, pixels, groupFilters}, {groupFilters, filters, 1}};
  }
  template <typename T>
  View<T> weightMatrices(T *data) const {
    return {data, 3, {groups, groupFilters, depth()}, {groupFilters * depth(), depth(), 1}};
  }

  int64_t groupChannels;
  int64_t groups;
  int64_t groupFilters;
};

/// Some rows of the matrix of patches.
template <typename T>
struct Block {
  T *data;
  int64_t first;
  int64_t pixels;
};

/// The workspace after the room for the weight.
Workspace pastWeight(const Convolution &shape, Workspace workspace) {
  size_t bytes = (shape.filters * shape.depth() * sizeof(float) + blasAlignment - 1) /
                 blasAlignment * blasAlignment;
  bytes = std::min(bytes, workspace.bytes);
  return {static_cast<char *>(workspace.data) + bytes, workspace.bytes - bytes};
}

/// Calls `visit(block, blasWorkspace)` for each block of patches in turn.
template <typename T, typename Visit>
void forEachBlock(Device &device, const Convolution &shape, Workspace whole, Visit visit) {
  device.note("patches");
  Workspace workspace = pastWeight(shape, whole);
  size_t forBlas =
      std::max(minimumBlasWorkspace, workspace.bytes / 8 / blasAlignment * blasAlignment);
  size_t rowBytes = shape.groups * shape.depth() * sizeof(T);
  if (workspace.bytes < forBlas + rowBytes) {
    device.fail(Status::error(
        BERTH_INVALID_ARGUMENT,
        "a convolution needs a workspace of %zu bytes beside its weight, but the plan gives %zu",
        forBlas + rowBytes, workspace.bytes));
    return;
  }
  auto *data = reinterpret_cast<T *>(static_cast<char *>(workspace.data) + forBlas);
  auto maximum = static_cast<int64_t>((workspace.bytes - forBlas) / rowBytes);
  int64_t pixels = shape.featurePixels();
  for (int64_t first = 0; first < pixels && !device.failed(); first += maximum)
    visit(Block<T>{data, first, std::min(maximum, pixels - first)},
          Workspace{workspace.data, forBlas});
}

/// A thread for each element, so that writes coalesce; reads of a pixel are shared through caches.
template <typename T>
__global__ void gatherPatchesKernel(Convolution shape, const T *image, Block<T> block) {
  int64_t run = threadInGrid() / shape.taps();
  int64_t tap = threadInGrid() % shape.taps();
  if (run >= block.pixels * shape.channels)
    return;
  int64_t pixel = shape.under(block.first + run / shape.channels, tap / shape.columns.taps,
                              tap % shape.columns.taps);
  block.data[threadInGrid()] =
      pixel < 0 ? T() : image[pixel * shape.channels + run % shape.channels];
}

/// Calls `visit(patches, first, blasWorkspace)` for blocks of patches that cover the image.
template <typename T, typename Visit>
void forEachPatches(Device &device, const Convolution &shape, const T *image, Workspace workspace,
                    Visit visit) {
  forEachBlock<T>(device, shape, workspace, [&](Block<T> block, Workspace forBlas) {
    device.launch(gatherPatchesKernel<T>,
                  Grid::covering(block.pixels * shape.channels * shape.taps()), shape, image,
                  block);
    visit(shape.patchMatrices<const T>(block.data, block.pixels), block.first, forBlas);
  });
}

/// Adds a block of patches to `count` elements of the image, from `start`.
template <typename T>
__global__ void addPatchesKernel(Convolution shape, Block<float> block, T *image, int64_t start,
                                 int64_t count) {
  if (threadInGrid() >= count)
    return;
  int64_t element = start + threadInGrid();
  int64_t channel = element % shape.channels;
  float sum = 0;
  shape.forEachWindow(element / shape.channels, [&](int64_t tap, int64_t feature) {
    if (int64_t row = feature - block.first; row >= 0 && row < block.pixels)
      sum += block.data[(row * shape.channels + channel) * shape.taps() + tap];
  });
  image[element] = narrow<T>(widen(image[element]) + sum);
}

template <typename T>
void addPatches(Device &device, const Convolution &shape, Block<float> block, T *image) {
  // The lines of the image that a line of the features reaches, with all samples in one column.
  auto reached = [&](int64_t feature, int64_t tap, int64_t past) {
    const runtime::WindowAxis &rows = shape.rows;
    int64_t line = feature / shape.columns.windows;
    return line / rows.windows * rows.length +
           std::clamp<int64_t>(rows.position(line % rows.windows, tap) + past, 0, rows.length);
  };
  int64_t begin = reached(block.first, 0, 0);
  int64_t end = reached(block.first + block.pixels - 1, shape.rows.taps - 1, 1);
  int64_t line = shape.columns.length * shape.channels;
  if (begin < end)
    device.launch(addPatchesKernel<T>, Grid::covering((end - begin) * line), shape, block, image,
                  begin * line, (end - begin) * line);
}

template <typename Half>
__global__ void roundKernel(const float *sums, Half *out, int64_t count) {
  if (threadInGrid() < count)
    out[threadInGrid()] = narrow<Half>(sums[threadInGrid()]);
}

template <typename T>
__global__ void directKernel(Convolution shape, const T *input, const T *weight, T *out) {
  int64_t feature = threadInGrid() / shape.filters;
  int64_t filter = threadInGrid() % shape.filters;
  if (feature >= shape.featurePixels())
    return;
  input += filter / shape.groupFilters * shape.groupChannels;
  weight += filter * shape.depth();
  float sum = 0;
  shape.forEachTap(feature, [&](int64_t tap, int64_t pixel) {
    for (int64_t c = 0; c < shape.groupChannels; ++c)
      sum += widen(input[pixel * shape.channels + c]) * widen(weight[c * shape.taps() + tap]);
  });
  out[threadInGrid()] = narrow<T>(sum);
}

template <typename T>
__global__ void directInputGradientKernel(Convolution shape, const T *dOut, const T *weight,
                                          T *out) {
  int64_t pixel = threadInGrid() / shape.channels;
  int64_t channel = threadInGrid() % shape.channels;
  if (pixel >= shape.imagePixels())
    return;
  int64_t firstFilter = channel / shape.groupChannels * shape.groupFilters;
  dOut += firstFilter;
  weight += firstFilter * shape.depth() + channel % shape.groupChannels * shape.taps();
  float sum = 0;
  shape.forEachWindow(pixel, [&](int64_t tap, int64_t feature) {
    for (int64_t f = 0; f < shape.groupFilters; ++f)
      sum += widen(dOut[feature * shape.filters + f]) * widen(weight[f * shape.depth() + tap]);
  });
  out[threadInGrid()] = narrow<T>(sum);
}

/// Eight neighbouring filters fill a sector of memory, and the rest of the block shares the pixels.
constexpr int filtersPerBlock = 8;
constexpr int threadsPerSum = 32;
using SumTile = Tile<filtersPerBlock, threadsPerSum, Adjacent::Rows>;

template <typename T>
__global__ void directWeightGradientKernel(Convolution shape, const T *input, const T *dOut,
                                           T *out) {
  int64_t filter = SumTile::row<int64_t>() % shape.filters;
  int64_t element = SumTile::row<int64_t>() / shape.filters;
  bool exists = element < shape.depth();
  int64_t channel = filter / shape.groupFilters * shape.groupChannels + element / shape.taps();
  int64_t tapRow = element % shape.taps() / shape.columns.taps;
  int64_t tapColumn = element % shape.columns.taps;
  float sum = 0;
  for (int64_t feature = SumTile::lane(); exists && feature < shape.featurePixels();
       feature += threadsPerSum)
    if (int64_t pixel = shape.under(feature, tapRow, tapColumn); pixel >= 0)
      sum += widen(dOut[feature * shape.filters + filter]) *
             widen(input[pixel * shape.channels + channel]);
  sum = SumTile::reduce(sum, [](float x, float y) { return x + y; });
  if (int64_t at = filter * shape.depth() + element; exists && SumTile::lane() == 0)
    out[at] = narrow<T>(sum);
}

/// cuDNN wants a filter's channels last, as an image's are, so the weight passes through the start
/// of the workspace. Two of the three tensors are const.
template <typename T, typename Image, typename Weight, typename Features>
bool tryCudnn(Device &device, Kind kind, const runtime::Window &window, const Convolution &shape,
              Image *image, Weight *weight, Features *features, Workspace workspace) {
  CudnnCall call(device, kind);
  auto set = [&]<typename Element>(CudnnGraph::Port port, Element *data, int64_t count,
                                   int64_t height, int64_t width, int64_t channels) {
    View<Element> dense = {data,
                           4,
                           {count, height, width, channels},
                           {height * width * channels, width * channels, channels, 1}};
    call.set(port, dense, {0, 3, 1, 2});
  };
  auto *permuted = static_cast<T *>(workspace.data);
  const auto &[rows, columns] = std::pair(shape.rows, shape.columns);
  set(CudnnGraph::Image, image, shape.samples, rows.length, columns.length, shape.channels);
  set(CudnnGraph::Weight, permuted, shape.filters, rows.taps, columns.taps, shape.groupChannels);
  set(CudnnGraph::Features, features, shape.samples, rows.windows, columns.windows, shape.filters);
  call.graph.allowsTf32 = device.allowsTf32();
  for (int axis : {0, 1}) {
    const runtime::WindowAxis &along = axis == 0 ? rows : columns;
    // The least padding that gives so many windows; or the same as before, which more engines take.
    int64_t least = along.position(along.windows - 1, along.taps - 1) + 1 - along.length;
    bool isEven = least <= along.before && along.before < least + along.stride;
    if (along.before < 0 || least + along.stride <= 0)
      return false;
    call.graph.before[axis] = along.before;
    call.graph.after[axis] = isEven ? along.before : std::max<int64_t>(least, 0);
    call.graph.stride[axis] = along.stride;
    call.graph.dilation[axis] = window.dilation[axis];
  }
  Workspace room = pastWeight(shape, workspace);
  if (room.bytes == 0 || !call.isAccepted(room))
    return false;

  // Each copy goes in the order of its destination.
  auto transpose = [&](const T *from, T *to, int64_t height, int64_t width) {
    copyView<T>(device, {from, 3, {shape.filters, height, width}, {height * width, 1, height}},
                {to, 3, {shape.filters, height, width}, {height * width, width, 1}});
  };
  if constexpr (std::is_const_v<Weight>)
    transpose(weight, permuted, shape.taps(), shape.groupChannels);
  if (!call.run())
    return false;
  if constexpr (!std::is_const_v<Weight>)
    transpose(permuted, weight, shape.groupChannels, shape.taps());
  device.note(Device::onCudnn);
  return true;
}

template <typename T>
void runDirectly(Device &device, void (*kernel)(Convolution, const T *, const T *, T *), Grid grid,
                 const Convolution &shape, const T *first, const T *second, T *result) {
  device.note("direct");
  device.launch(kernel, grid, shape, first, second, result);
}

} // namespace

template <typename T, typename Out>
void convolution(Device &device, const runtime::Window &window, const View<const T> &input,
                 const View<const T> &weight, const View<const Out> & /*noAddend*/,
                 const View<Out> &out, Workspace workspace) {
  Convolution shape(window, input.sizes, weight.sizes, out.sizes);
  auto multiply = [&](const View<const T> &patches, int64_t first, Workspace forBlas) {
    gemm(device, 1, patches, transposed(shape.weightMatrices(weight.data)), 0,
         shape.featureMatrices(out.data, first, patches.sizes[1]), forBlas);
  };
  if (!shape.isPointwise() && tryCudnn<T>(device, Kind::Convolution, window, shape, input.data,
                                          weight.data, out.data, workspace))
    return;
  if (shape.isNarrow())
    runDirectly(device, directKernel<T>, Grid::covering(elementCount(out)), shape, input.data,
                weight.data, out.data);
  else if (shape.isPointwise())
    multiply(shape.patchMatrices(input.data, shape.featurePixels()), 0, workspace);
  else
    forEachPatches(device, shape, input.data, workspace, multiply);
}

template <typename T, typename Out>
void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const T> &dOut, const View<const T> &weight,
                              const View<const Out> & /*noAddend*/, const View<Out> &dInput,
                              Workspace workspace) {
  Convolution shape(window, dInput.sizes, weight.sizes, dOut.sizes);
  auto multiply = [&]<typename Sum>(Block<Sum> block, Workspace forBlas) {
    gemm(device, 1, shape.featureMatrices(dOut.data, block.first, block.pixels),
         shape.weightMatrices(weight.data), 0, shape.patchMatrices(block.data, block.pixels),
         forBlas);
  };
  if (!shape.isPointwise() && tryCudnn<T>(device, Kind::ConvolutionInputGradient, window, shape,
                                          dInput.data, weight.data, dOut.data, workspace))
    return;
  if (shape.isNarrow())
    return runDirectly(device, directInputGradientKernel<T>, Grid::covering(elementCount(dInput)),
                       shape, dOut.data, weight.data, dInput.data);
  if (shape.isPointwise())
    return multiply(Block<T>{dInput.data, 0, shape.featurePixels()}, workspace);
  device.fail(device.fill(dInput.data, 0, elementCount(dInput) * sizeof(T)));
  forEachBlock<float>(device, shape, workspace, [&](Block<float> block, Workspace forBlas) {
    multiply(block, forBlas);
    addPatches(device, shape, block, dInput.data);
  });
}

template <typename T, typename Out>
void convolutionWeightGradient(Device &device, const runtime::Window &window,
                               const View<const T> &input, const View<const T> &dOut,
                               const View<const Out> & /*noAddend*/, const View<Out> &dWeight,
                               Workspace workspace) {
  Convolution shape(window, input.sizes, dWeight.sizes, dOut.sizes);
  auto multiplyInto = [&](auto *sums) {
    return [&, sums](const View<const T> &patches, int64_t first, Workspace forBlas) {
      gemm(device, 1, transposed(shape.featureMatrices(dOut.data, first, patches.sizes[1])),
           patches, first > 0 ? 1.0F : 0.0F, shape.weightMatrices(sums), forBlas);
    };
  };
  if (!shape.isPointwise() && tryCudnn<T>(device, Kind::ConvolutionWeightGradient, window, shape,
                                          input.data, dWeight.data, dOut.data, workspace))
    return;
  int64_t count = elementCount(dWeight);
  if (shape.isNarrow())
    return runDirectly(device, directWeightGradientKernel<T>,
                       {(count + filtersPerBlock - 1) / filtersPerBlock, SumTile::threads}, shape,
                       input.data, dOut.data, dWeight.data);
  if (shape.isPointwise())
    return multiplyInto(dWeight.data)(shape.patchMatrices(input.data, shape.featurePixels()), 0,
                                      workspace);
  if constexpr (!std::is_same_v<T, float>) {
    auto *sums = static_cast<float *>(workspace.data);
    forEachPatches(device, shape, input.data, workspace, multiplyInto(sums));
    device.launch(roundKernel<T>, Grid::covering(count), sums, dWeight.data, count);
  } else {
    forEachPatches(device, shape, input.data, workspace, multiplyInto(dWeight.data));
  }
}

BERTH_INSTANTIATE(&convolution<float, float>, &convolution<Bf16, Bf16>,
                  &convolutionInputGradient<float, float>, &convolutionInputGradient<Bf16, Bf16>,
                  &convolutionWeightGradient<float, float>, &convolutionWeightGradient<Bf16, Bf16>,
                  &convolution<F16, F16>, &convolutionInputGradient<F16, F16>,
                  &convolutionWeightGradient<F16, F16>);

} // namespace berth::cuda
