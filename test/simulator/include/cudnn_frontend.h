// Stands in for NVIDIA's header of this name: the part of cuDNN's frontend that Berth uses. A graph
// holds one operation.

#pragma once

#include <cudnn.h>

#include <array>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>
#include <vector>

// NOLINTBEGIN: NVIDIA chose these names.

namespace cudnn_frontend {

enum class DataType_t { NOT_SET, FLOAT, HALF, BFLOAT16 };
enum class HeurMode_t { A, FALLBACK };
enum class NumericalNote_t {
  TENSOR_CORE,
  DOWN_CONVERT_INPUTS,
  REDUCED_PRECISION_REDUCTION,
  NONDETERMINISTIC
};

struct error_t {
  std::string message;
  bool is_good() const { return message.empty(); }
};

namespace graph {

using Numbers = std::vector<int64_t>;

#define BERTH_SETTING(Owner, Type, name)                                                           \
  Type name = {};                                                                                  \
  Owner &set_##name(Type value) {                                                                  \
    name = std::move(value);                                                                       \
    return *this;                                                                                  \
  }

struct Tensor_attributes {
  Tensor_attributes() = default;
  Tensor_attributes(float scalar) : scalar(scalar) {}

  float scalar = 0;
  BERTH_SETTING(Tensor_attributes, int64_t, uid)
  BERTH_SETTING(Tensor_attributes, DataType_t, data_type)
  BERTH_SETTING(Tensor_attributes, Numbers, dim)
  BERTH_SETTING(Tensor_attributes, Numbers, stride)
  BERTH_SETTING(Tensor_attributes, bool, output)
};
using Tensor = std::shared_ptr<Tensor_attributes>;

struct SDPA_attributes {
  BERTH_SETTING(SDPA_attributes, float, attn_scale)
  BERTH_SETTING(SDPA_attributes, std::optional<int>, diagonal_band_left_bound)
  BERTH_SETTING(SDPA_attributes, std::optional<int>, diagonal_band_right_bound)
  BERTH_SETTING(SDPA_attributes, Tensor, bias)
  BERTH_SETTING(SDPA_attributes, bool, generate_stats)
  BERTH_SETTING(SDPA_attributes, bool, deterministic_algorithm)

  SDPA_attributes &set_dropout(Tensor mask, Tensor scale, Tensor scale_inv = {}) {
    kept = mask;
    gain = scale->scalar;
    inverseGain = scale_inv ? scale_inv->scalar : 0;
    return *this;
  }
  Tensor kept;
  float gain = 1, inverseGain = 1;
};
using SDPA_backward_attributes = SDPA_attributes;

struct Conv_fprop_attributes {
  BERTH_SETTING(Conv_fprop_attributes, Numbers, pre_padding)
  BERTH_SETTING(Conv_fprop_attributes, Numbers, post_padding)
  BERTH_SETTING(Conv_fprop_attributes, Numbers, stride)
  BERTH_SETTING(Conv_fprop_attributes, Numbers, dilation)
};
using Conv_dgrad_attributes = Conv_fprop_attributes;
using Conv_wgrad_attributes = Conv_fprop_attributes;

class Graph {
public:
  BERTH_SETTING(Graph, DataType_t, io_data_type)
  BERTH_SETTING(Graph, DataType_t, intermediate_data_type)
  BERTH_SETTING(Graph, DataType_t, compute_data_type)

  Tensor tensor(const Tensor_attributes &attributes) {
    return std::make_shared<Tensor_attributes>(attributes);
  }

  std::array<Tensor, 2> sdpa(Tensor q, Tensor k, Tensor v, SDPA_attributes attributes) {
    attention = attributes;
    tensors = {q, k, v, result(), result()};
    return {tensors[3], tensors[4]};
  }
  std::array<Tensor, 3> sdpa_backward(Tensor q, Tensor k, Tensor v, Tensor o, Tensor dO,
                                      Tensor stats, SDPA_backward_attributes attributes) {
    attention = attributes;
    tensors = {q, k, v, o, stats, dO, result(), result(), result()};
    return {tensors[6], tensors[7], tensors[8]};
  }
  Tensor conv_fprop(Tensor x, Tensor w, Conv_fprop_attributes attributes) {
    return convolve({x, w, result()}, 2, attributes);
  }
  Tensor conv_dgrad(Tensor dy, Tensor w, Conv_dgrad_attributes attributes) {
    return convolve({result(), w, dy}, 0, attributes);
  }
  Tensor conv_wgrad(Tensor dy, Tensor x, Conv_wgrad_attributes attributes) {
    return convolve({x, result(), dy}, 1, attributes);
  }

  Graph &deselect_numeric_notes(const std::vector<NumericalNote_t> &notes) {
    unwanted.insert(notes.begin(), notes.end());
    return *this;
  }
  Graph &deselect_workspace_greater_than(int64_t bytes) {
    maxWorkspace = bytes;
    return *this;
  }

  error_t validate();
  error_t build_operation_graph(cudnnHandle_t) { return {}; }
  error_t create_execution_plans(const std::vector<HeurMode_t> &) { return {}; }
  error_t check_support();
  error_t build_plans();
  error_t get_workspace_size(int64_t &bytes) const;
  error_t execute(cudnnHandle_t handle, std::unordered_map<int64_t, void *> &addresses,
                  void *workspace) const;

  // The rest is the simulator's own.

  bool attends() const { return tensors.size() > 3; }

  /// Query, key, value, out and stats, then dOut and three gradients; or image, weight, features.
  std::vector<Tensor> tensors;
  size_t convolved = 0; ///< Which of those three is the result.
  SDPA_attributes attention;
  Conv_fprop_attributes window;
  std::set<NumericalNote_t> unwanted;
  int64_t maxWorkspace = INT64_MAX;

private:
  Tensor result() { return tensor({}); }
  Tensor convolve(std::vector<Tensor> all, size_t made, Conv_fprop_attributes attributes) {
    tensors = std::move(all);
    window = std::move(attributes);
    return tensors[convolved = made];
  }
};

#undef BERTH_SETTING

} // namespace graph
} // namespace cudnn_frontend

// NOLINTEND
