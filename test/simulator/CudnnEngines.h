// The two engines of the simulator's cuDNN.

#pragma once

#include "runtime/abi/Halves.h"

#include <cudnn_frontend.h>

namespace berth::simulator {

using cudnn_frontend::graph::Graph;

/// A tensor of a graph, at its address.
struct Operand {
  using Place = std::array<int64_t, 4>;

  cudnn_frontend::graph::Tensor_attributes layout;
  void *data = nullptr;

  bool isBf16() const { return layout.data_type == cudnn_frontend::DataType_t::BFLOAT16; }
  bool isF16() const { return layout.data_type == cudnn_frontend::DataType_t::HALF; }
  /// An axis of size 1 is repeated.
  int64_t offsetOf(Place place) const {
    int64_t offset = 0;
    for (size_t axis = 0; axis < place.size(); ++axis)
      offset += layout.dim[axis] == 1 ? 0 : place[axis] * layout.stride[axis];
    return offset;
  }
  float at(Place place) const {
    return isBf16()  ? widen(static_cast<Bf16 *>(data)[offsetOf(place)])
           : isF16() ? widen(static_cast<F16 *>(data)[offsetOf(place)])
                     : static_cast<float *>(data)[offsetOf(place)];
  }
  void set(Place place, double value) const {
    if (isBf16())
      static_cast<Bf16 *>(data)[offsetOf(place)] = toBf16(static_cast<float>(value));
    else if (isF16())
      static_cast<F16 *>(data)[offsetOf(place)] = toF16(static_cast<float>(value));
    else
      static_cast<float *>(data)[offsetOf(place)] = static_cast<float>(value);
  }
};

/// Sums in f64, for each element of a result.
class Totals {
public:
  explicit Totals(const Operand &result)
      : result(result), dim(result.layout.dim), sums(dim[0] * dim[1] * dim[2] * dim[3]) {}

  double &operator[](Operand::Place place) {
    return sums[((place[0] * dim[1] + place[1]) * dim[2] + place[2]) * dim[3] + place[3]];
  }
  void store() const {
    for (int64_t i = 0; i < std::ssize(sums); ++i)
      result.set({i / dim[3] / dim[2] / dim[1], i / dim[3] / dim[2] % dim[1], i / dim[3] % dim[2],
                  i % dim[3]},
                 sums[i]);
  }

private:
  const Operand &result;
  const std::vector<int64_t> &dim;
  std::vector<double> sums;
};

/// These give null for a graph without a fault.
const char *objectionToAttention(const Graph &graph);
const char *objectionToConvolution(const Graph &graph);

/// What cuDNN 9.19 and 9.28 ask for on sm_80 and sm_90.
int64_t attentionWorkspace(const Graph &graph);

/// `operands` follow the graph's tensors, and end with any bias and mask of dropout.
void attend(const Graph &graph, const std::vector<Operand> &operands);
void convolve(const Graph &graph, const std::vector<Operand> &operands);

} // namespace berth::simulator
