// Convolution and its two gradients, as products on cuBLAS where cuDNN does not take them.
//
// The matrix of patches has a row for each pixel of the features, laid out as a filter is, so
// weights are read and written where they lie. It exists only in blocks that fill the workspace,
// and not at all for a 1 x 1 window. Groups too narrow for a product have direct kernels. Every sum
// has one owner and a fixed order.

#include "runtime/cuda/Cudnn.h"
#include "runtime/cuda/Gemm.h"
#include "runtime/cuda/Routines.h"
#include "runtime/cuda/Strided.h"
#include "runtime/cuda/Tile.h"
#include "runtime/cuda/Windows.h"

#include <algorithm>

namespace berth::cuda {

using runtime::Status;
using Result = CudnnConvolution::Result;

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
struct Block {
  float *data;
  int64_t first;
  int64_t pixels;
};

/// Calls `visit(block, blasWorkspace)` for each block of patches in turn.
template <typename Visit>
void forEachBlock(Device &device, const Convolution &shape, Workspace workspace, Visit visit) {
  size_t forBlas =
      std::max(minimumBlasWorkspace, workspace.bytes / 8 / blasAlignment * blasAlignment);
  size_t rowBytes = shape.groups * shape.depth() * sizeof(float);
  if (workspace.bytes < forBlas + rowBytes) {
    device.fail(
        Status::error(BERTH_INVALID_ARGUMENT,
                      "a convolution needs a workspace of %zu bytes, but the plan gives %zu",
                      forBlas + rowBytes, workspace.bytes));
    return;
  }
  auto *data = reinterpret_cast<float *>(static_cast<char *>(workspace.data) + forBlas);
  auto most = static_cast<int64_t>((workspace.bytes - forBlas) / rowBytes);
  int64_t pixels = shape.featurePixels();
  for (int64_t first = 0; first < pixels && !device.failed(); first += most)
    visit(Block{data, first, std::min(most, pixels - first)}, Workspace{workspace.data, forBlas});
}

/// A thread for each element, so that writes coalesce; reads of a pixel are shared through caches.
__global__ void gatherPatchesKernel(Convolution shape, const float *image, Block block) {
  int64_t run = threadInGrid() / shape.taps();
  int64_t tap = threadInGrid() % shape.taps();
  if (run >= block.pixels * shape.channels)
    return;
  int64_t pixel = shape.under(block.first + run / shape.channels, tap / shape.columns.taps,
                              tap % shape.columns.taps);
  block.data[threadInGrid()] =
      pixel < 0 ? 0.0F : image[pixel * shape.channels + run % shape.channels];
}

/// Calls `visit(patches, first, blasWorkspace)` for blocks of patches that cover the image.
template <typename Visit>
void forEachPatches(Device &device, const Convolution &shape, const float *image,
                    Workspace workspace, Visit visit) {
  if (shape.isPointwise())
    return visit(shape.patchMatrices(image, shape.featurePixels()), 0, workspace);
  forEachBlock(device, shape, workspace, [&](Block block, Workspace forBlas) {
    device.launch(gatherPatchesKernel, Grid::covering(block.pixels * shape.channels * shape.taps()),
                  shape, image, block);
    visit(shape.patchMatrices<const float>(block.data, block.pixels), block.first, forBlas);
  });
}

/// Adds a block of patches to `count` elements of the image, from `start`.
__global__ void addPatchesKernel(Convolution shape, Block block, float *image, int64_t start,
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
  image[element] += sum;
}

void addPatches(Device &device, const Convolution &shape, Block block, float *image) {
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
    device.launch(addPatchesKernel, Grid::covering((end - begin) * line), shape, block, image,
                  begin * line, (end - begin) * line);
}

__global__ void clearKernel(float *data, int64_t count) {
  if (threadInGrid() < count)
    data[threadInGrid()] = 0;
}

// The direct kernels. With `adds`, the result already holds the addend.

__global__ void directKernel(Convolution shape, const float *input, const float *weight, float *out,
                             bool adds) {
  int64_t feature = threadInGrid() / shape.filters;
  int64_t filter = threadInGrid() % shape.filters;
  if (feature >= shape.featurePixels())
    return;
  input += filter / shape.groupFilters * shape.groupChannels;
  weight += filter * shape.depth();
  float sum = 0;
  shape.forEachTap(feature, [&](int64_t tap, int64_t pixel) {
    for (int64_t c = 0; c < shape.groupChannels; ++c)
      sum += input[pixel * shape.channels + c] * weight[c * shape.taps() + tap];
  });
  out[threadInGrid()] = adds ? out[threadInGrid()] + sum : sum;
}

__global__ void directInputGradientKernel(Convolution shape, const float *dOut, const float *weight,
                                          float *out, bool adds) {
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
      sum += dOut[feature * shape.filters + f] * weight[f * shape.depth() + tap];
  });
  out[threadInGrid()] = adds ? out[threadInGrid()] + sum : sum;
}

/// Eight neighbouring filters fill a sector of memory, and the rest of the block shares the pixels.
constexpr int filtersPerBlock = 8;
constexpr int threadsPerSum = 32;
using SumTile = Tile<filtersPerBlock, threadsPerSum, Adjacent::Rows>;

__global__ void directWeightGradientKernel(Convolution shape, const float *input, const float *dOut,
                                           float *out, bool adds) {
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
      sum += dOut[feature * shape.filters + filter] * input[pixel * shape.channels + channel];
  sum = SumTile::reduce(sum, [](float x, float y) { return x + y; });
  if (int64_t at = filter * shape.depth() + element; exists && SumTile::lane() == 0)
    out[at] = adds ? out[at] + sum : sum;
}

/// TF32 holds a bf16 exactly, so for such factors tensor cores lose nothing.
class TensorCoresIfExact {
public:
  TensorCoresIfExact(Device &device, const runtime::Window &window)
      : device(device), allowed(device.allowsTf32()) {
    device.setAllowsTf32(allowed || window.wereBf16);
  }
  TensorCoresIfExact(const TensorCoresIfExact &) = delete;
  ~TensorCoresIfExact() { device.setAllowsTf32(allowed); }

private:
  Device &device;
  bool allowed;
};

/// Whether there is an addend, which `out` then holds.
bool startFrom(Device &device, const View<const float> &addend, const View<float> &out) {
  if (addend.data)
    copyView(device, addend, out);
  return addend.data != nullptr;
}

} // namespace

void convolution(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<const float> &weight, const View<const float> &addend,
                 const View<float> &out, Workspace workspace) {
  TensorCoresIfExact scope(device, window);
  Convolution shape(window, input.sizes, weight.sizes, out.sizes);
  bool adds = startFrom(device, addend, out);
  if (!shape.isPointwise() && CudnnConvolution(Result::Features, window, input, weight, out)
                                  .tryRun(device, adds, workspace))
    return;
  if (shape.isNarrow())
    return device.launch(directKernel, Grid::covering(elementCount(out)), shape, input.data,
                         weight.data, out.data, adds);
  forEachPatches(device, shape, input.data, workspace,
                 [&](const View<const float> &patches, int64_t first, Workspace forBlas) {
                   gemm(device, 1, patches, transposed(shape.weightMatrices(weight.data)),
                        adds ? 1.0F : 0.0F,
                        shape.featureMatrices(out.data, first, patches.sizes[1]), forBlas);
                 });
}

void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const float> &dOut, const View<const float> &weight,
                              const View<const float> &addend, const View<float> &dInput,
                              Workspace workspace) {
  TensorCoresIfExact scope(device, window);
  Convolution shape(window, dInput.sizes, weight.sizes, dOut.sizes);
  bool adds = startFrom(device, addend, dInput);
  if (!shape.isPointwise() &&
      CudnnConvolution(Result::Image, window, dInput, weight, dOut).tryRun(device, adds, workspace))
    return;
  Grid elements = Grid::covering(elementCount(dInput));
  if (shape.isNarrow())
    return device.launch(directInputGradientKernel, elements, shape, dOut.data, weight.data,
                         dInput.data, adds);
  auto multiply = [&](Block block, float beta, Workspace forBlas) {
    gemm(device, 1, shape.featureMatrices(dOut.data, block.first, block.pixels),
         shape.weightMatrices(weight.data), beta, shape.patchMatrices(block.data, block.pixels),
         forBlas);
  };
  if (shape.isPointwise())
    return multiply({dInput.data, 0, shape.featurePixels()}, adds ? 1.0F : 0.0F, workspace);
  if (!adds)
    device.launch(clearKernel, elements, dInput.data, elementCount(dInput));
  forEachBlock(device, shape, workspace, [&](Block block, Workspace forBlas) {
    multiply(block, 0, forBlas);
    addPatches(device, shape, block, dInput.data);
  });
}

void convolutionWeightGradient(Device &device, const runtime::Window &window,
                               const View<const float> &input, const View<const float> &dOut,
                               const View<const float> &addend, const View<float> &dWeight,
                               Workspace workspace) {
  TensorCoresIfExact scope(device, window);
  Convolution shape(window, input.sizes, dWeight.sizes, dOut.sizes);
  bool adds = startFrom(device, addend, dWeight);
  if (!shape.isPointwise() && CudnnConvolution(Result::Weight, window, input, dWeight, dOut)
                                  .tryRun(device, adds, workspace))
    return;
  if (shape.isNarrow())
    return device.launch(
        directWeightGradientKernel,
        {(elementCount(dWeight) + filtersPerBlock - 1) / filtersPerBlock, SumTile::threads}, shape,
        input.data, dOut.data, dWeight.data, adds);
  forEachPatches(
      device, shape, input.data, workspace,
      [&](const View<const float> &patches, int64_t first, Workspace forBlas) {
        gemm(device, 1, transposed(shape.featureMatrices(dOut.data, first, patches.sizes[1])),
             patches, adds || first > 0 ? 1.0F : 0.0F, shape.weightMatrices(dWeight.data), forBlas);
      });
}

} // namespace berth::cuda
