// Max and average pooling. Neighbouring threads take neighbouring channels, and each result is
// written by one thread: backward gathers from the windows that cover a position.

#include "runtime/abi/cuda/Routines.h"
#include "runtime/abi/cuda/Tile.h"
#include "runtime/cuda/Strided.h"
#include "runtime/cuda/Windows.h"

namespace berth::cuda {
namespace {

constexpr int bitsPerByte = 8;

/// Eight threads fill each byte of the winners. All of a warp's threads reach its shuffles.
__global__ void maxPoolKernel(Windows windows, const float *input, float *out, int8_t *winners,
                              int planes, int64_t bytes) {
  int64_t feature = threadInGrid() / (bytes * bitsPerByte);
  int64_t channel = threadInGrid() % (bytes * bitsPerByte);
  bool exists = feature < windows.featurePixels() && channel < windows.channels;
  int winner = -1;
  if (exists) {
    float best = -math::infinity<float>;
    windows.forEachTap(feature, [&](int64_t tap, int64_t pixel) {
      float value = input[pixel * windows.channels + channel];
      if (value > best || value != value || winner < 0) {
        best = value;
        winner = static_cast<int>(tap);
      }
    });
    out[feature * windows.channels + channel] = best;
  }
  for (int plane = 0; plane < planes; ++plane) {
    int byte = ((winner >> plane) & 1) << (channel % bitsPerByte);
    for (int step = 1; step < bitsPerByte; step *= 2)
      byte |= __shfl_xor_sync(wholeWarp, byte, step);
    if (exists && channel % bitsPerByte == 0)
      winners[(feature * planes + plane) * bytes + channel / bitsPerByte] =
          static_cast<int8_t>(byte);
  }
}

__global__ void maxPoolBackwardKernel(Windows windows, const float *dOut, const int8_t *winners,
                                      float *dInput, int planes, int64_t bytes) {
  int64_t pixel = threadInGrid() / windows.channels;
  int64_t channel = threadInGrid() % windows.channels;
  if (pixel >= windows.imagePixels())
    return;
  float sum = 0;
  windows.forEachWindow(pixel, [&](int64_t tap, int64_t feature) {
    int winner = 0;
    for (int plane = 0; plane < planes; ++plane) {
      int8_t byte = winners[(feature * planes + plane) * bytes + channel / bitsPerByte];
      winner |= ((byte >> (channel % bitsPerByte)) & 1) << plane;
    }
    if (winner == tap)
      sum += dOut[feature * windows.channels + channel];
  });
  dInput[threadInGrid()] = sum;
}

template <bool Backward>
__global__ void averagePoolKernel(Windows windows, const float *source, float *out, int64_t count) {
  if (threadInGrid() >= count)
    return;
  int64_t pixel = threadInGrid() / windows.channels;
  int64_t channel = threadInGrid() % windows.channels;
  float sum = 0;
  auto add = [&](int64_t, int64_t other) { sum += source[other * windows.channels + channel]; };
  if constexpr (Backward)
    windows.forEachWindow(pixel, add);
  else
    windows.forEachTap(pixel, add);
  out[threadInGrid()] = sum / static_cast<float>(windows.taps());
}

} // namespace

void maxPool(Device &device, const runtime::Window &window, const View<const float> &input,
             const View<float> &out, const View<int8_t> &winners, Workspace) {
  Windows windows(window, input.sizes, out.sizes);
  int64_t bytes = winners.sizes[4];
  device.launch(maxPoolKernel, Grid::covering(windows.featurePixels() * bytes * bitsPerByte),
                windows, input.data, out.data, winners.data, static_cast<int>(winners.sizes[3]),
                bytes);
}

void maxPoolBackward(Device &device, const runtime::Window &window, const View<const float> &dOut,
                     const View<const int8_t> &winners, const View<float> &dInput, Workspace) {
  device.launch(maxPoolBackwardKernel, Grid::covering(elementCount(dInput)),
                Windows(window, dInput.sizes, dOut.sizes), dOut.data, winners.data, dInput.data,
                static_cast<int>(winners.sizes[3]), winners.sizes[4]);
}

void averagePool(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<float> &out, Workspace) {
  device.launch(averagePoolKernel<false>, Grid::covering(elementCount(out)),
                Windows(window, input.sizes, out.sizes), input.data, out.data, elementCount(out));
}

void averagePoolBackward(Device &device, const runtime::Window &window,
                         const View<const float> &dOut, const View<float> &dInput, Workspace) {
  device.launch(averagePoolKernel<true>, Grid::covering(elementCount(dInput)),
                Windows(window, dInput.sizes, dOut.sizes), dOut.data, dInput.data,
                elementCount(dInput));
}

} // namespace berth::cuda
