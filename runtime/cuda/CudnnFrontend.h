// States a CudnnGraph in the terms of cuDNN's frontend, and has it choose an engine.
//
// The choice follows cuDNN's heuristics and never a timing, so it is the same in every run.

#pragma once

#include "runtime/cuda/Cudnn.h"

#define CUDNN_FRONTEND_SKIP_JSON_LIB
#include <cudnn_frontend.h>

#include <vector>

namespace berth::cuda {

namespace frontend = cudnn_frontend;

class FrontendGraph {
public:
  explicit FrontendGraph(const CudnnGraph &wanted) : wanted(wanted) {}

  static int64_t identifierOf(int port) { return port + 1; }

  /// `handle` is left out for a graph that has been told the properties of a device.
  template <typename... Handle>
  frontend::error_t build(Handle... handle) {
    bool attends = wanted.kind <= Kind::AttentionBackward;
    graph.set_io_data_type(typeOf(attends ? Port::Query : Port::Image))
        .set_intermediate_data_type(frontend::DataType_t::FLOAT)
        .set_compute_data_type(frontend::DataType_t::FLOAT);
    attends ? describeAttention() : describeConvolution();

    using Note = frontend::NumericalNote_t;
    std::vector<Note> unwanted = {Note::NONDETERMINISTIC, Note::DOWN_CONVERT_INPUTS,
                                  Note::REDUCED_PRECISION_REDUCTION};
    if (wanted.tensors[attends ? Port::Query : Port::Image].dtype == BERTH_F32 &&
        !wanted.allowsTf32)
      unwanted.push_back(Note::TENSOR_CORE);

    frontend::error_t status = graph.validate();
    if (status.is_good())
      status = graph.build_operation_graph(handle...);
    if (status.is_good())
      status =
          graph.create_execution_plans({frontend::HeurMode_t::A, frontend::HeurMode_t::FALLBACK});
    if (status.is_good())
      status = graph.deselect_numeric_notes(unwanted)
                   .deselect_workspace_greater_than(static_cast<int64_t>(wanted.workspaceBytes))
                   .check_support();
    return status.is_good() ? graph.build_plans() : status;
  }

  /// The frontend adds memory of its own to what it lets an engine take.
  bool fits() const {
    int64_t bytes = 0;
    return graph.get_workspace_size(bytes).is_good() &&
           static_cast<size_t>(bytes) <= wanted.workspaceBytes;
  }

  frontend::graph::Graph graph;

private:
  using Kind = CudnnGraph::Kind;
  using Port = CudnnGraph::Port;
  using Tensor = std::shared_ptr<frontend::graph::Tensor_attributes>;

  template <size_t Count>
  static std::vector<int64_t> listOf(const std::array<int64_t, Count> &numbers) {
    return {numbers.begin(), numbers.end()};
  }

  frontend::DataType_t typeOf(Port port) const {
    berth_dtype dtype = wanted.tensors[port].dtype;
    return dtype == BERTH_BF16  ? frontend::DataType_t::BFLOAT16
           : dtype == BERTH_F16 ? frontend::DataType_t::HALF
                                : frontend::DataType_t::FLOAT;
  }

  frontend::graph::Tensor_attributes &shape(frontend::graph::Tensor_attributes &tensor,
                                            Port port) const {
    return tensor.set_uid(identifierOf(port))
        .set_data_type(typeOf(port))
        .set_dim(listOf(wanted.tensors[port].sizes))
        .set_stride(listOf(wanted.tensors[port].strides));
  }

  Tensor input(Port port) {
    frontend::graph::Tensor_attributes tensor;
    return graph.tensor(shape(tensor, port));
  }

  void output(const Tensor &tensor, Port port) const { shape(*tensor, port).set_output(true); }

  bool has(Port port) const { return wanted.tensors[port].sizes[0] > 0; }

  /// `scales` are the constants of dropout.
  template <typename Attributes, typename... Scales>
  Attributes attending(Scales... scales) {
    Attributes attributes;
    attributes.set_attn_scale(wanted.scale);
    // Its left bound is the first distance that is hidden, and its right the last that is seen.
    if (wanted.band.before != runtime::AttentionBand::unbounded)
      attributes.set_diagonal_band_left_bound(static_cast<int>(wanted.band.before + 1));
    if (wanted.band.after != runtime::AttentionBand::unbounded)
      attributes.set_diagonal_band_right_bound(static_cast<int>(wanted.band.after));
    if (has(Port::Bias))
      attributes.set_bias(input(Port::Bias));
    if (has(Port::Kept))
      attributes.set_dropout(input(Port::Kept),
                             std::make_shared<frontend::graph::Tensor_attributes>(scales)...);
    return attributes;
  }

  void describeAttention() {
    Tensor query = input(Port::Query), key = input(Port::Key), value = input(Port::Value);
    if (wanted.kind == Kind::Attention) {
      auto [out, logSumExp] = graph.sdpa(
          query, key, value,
          attending<frontend::graph::SDPA_attributes>(wanted.gain).set_generate_stats(true));
      output(out, Port::Out);
      output(logSumExp, Port::LogSumExp);
      return;
    }
    auto [dQuery, dKey, dValue] = graph.sdpa_backward(
        query, key, value, input(Port::Out), input(Port::DOut), input(Port::LogSumExp),
        attending<frontend::graph::SDPA_backward_attributes>(wanted.gain, 1 / wanted.gain)
            .set_deterministic_algorithm(true));
    output(dQuery, Port::DQuery);
    output(dKey, Port::DKey);
    output(dValue, Port::DValue);
  }

  template <typename Attributes>
  Attributes sliding() const {
    return Attributes()
        .set_pre_padding(listOf(wanted.before))
        .set_post_padding(listOf(wanted.after))
        .set_stride(listOf(wanted.stride))
        .set_dilation(listOf(wanted.dilation));
  }

  void describeConvolution() {
    if (wanted.kind == Kind::Convolution)
      output(graph.conv_fprop(input(Port::Image), input(Port::Weight),
                              sliding<frontend::graph::Conv_fprop_attributes>()),
             Port::Features);
    else if (wanted.kind == Kind::ConvolutionInputGradient)
      output(graph.conv_dgrad(input(Port::Features), input(Port::Weight),
                              sliding<frontend::graph::Conv_dgrad_attributes>()),
             Port::Image);
    else
      output(graph.conv_wgrad(input(Port::Features), input(Port::Image),
                              sliding<frontend::graph::Conv_wgrad_attributes>()),
             Port::Weight);
  }

  CudnnGraph wanted;
};

} // namespace berth::cuda
