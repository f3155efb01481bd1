// cuDNN's fused attention. A row that is all minus infinity gives NaN, as some kernels' do.

#include "test/simulator/CudnnEngines.h"

#include <algorithm>
#include <cmath>

namespace berth::simulator {
namespace {

using cudnn_frontend::DataType_t;
using cudnn_frontend::graph::Numbers;

enum Port : uint8_t { Query, Key, Value, Out, Stats, DOut, DQuery, DKey, DValue };

bool isBackward(const Graph &graph) { return graph.tensors.size() > DOut; }

int64_t roundUp(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

class Attention {
public:
  Attention(const Graph &graph, const std::vector<Operand> &operands)
      : settings(graph.attention), x(operands), sizes(x[Query].layout.dim),
        members(sizes[1] / x[Key].layout.dim[1]), keys(x[Key].layout.dim[2]),
        valueFeatures(x[Value].layout.dim[3]), count(graph.tensors.size()) {}

  void forward() const {
    Totals out(x[Out]);
    forEachRow([&](int64_t b, int64_t h, int64_t q, const std::vector<double> &scores) {
      double largest = std::ranges::max(scores);
      double total = 0;
      for (double score : scores)
        total += std::exp(score - largest);
      x[Stats].set({b, h, q, 0}, largest + std::log(total));
      for (int64_t k = 0; k < std::ssize(scores); ++k)
        for (int64_t d = 0; d < valueFeatures; ++d)
          out[{b, h, q, d}] += rounded(std::exp(scores[k] - largest)) * kept({b, h, q, k}) *
                               settings.gain / total * x[Value].at({b, h / members, k, d});
    });
    out.store();
  }

  void backward() const {
    Totals dQuery(x[DQuery]), dKey(x[DKey]), dValue(x[DValue]);
    forEachRow([&](int64_t b, int64_t h, int64_t q, const std::vector<double> &scores) {
      for (int64_t k = 0; k < std::ssize(scores); ++k) {
        double weight = std::exp(scores[k] - x[Stats].at({b, h, q, 0}));
        double stays = kept({b, h, q, k});
        double dScore = 0;
        for (int64_t d = 0; d < valueFeatures; ++d) {
          double dOut = x[DOut].at({b, h, q, d});
          dValue[{b, h / members, k, d}] += rounded(weight * stays * settings.gain) * dOut;
          dScore += dOut * (x[Value].at({b, h / members, k, d}) * stays -
                            x[Out].at({b, h, q, d}) * settings.inverseGain);
        }
        dScore = rounded(dScore * weight * settings.gain * settings.attn_scale);
        for (int64_t d = 0; d < sizes[3]; ++d) {
          dQuery[{b, h, q, d}] += dScore * x[Key].at({b, h / members, k, d});
          dKey[{b, h / members, k, d}] += dScore * x[Query].at({b, h, q, d});
        }
      }
    });
    for (const Totals *totals : {&dQuery, &dKey, &dValue})
      totals->store();
  }

private:
  double rounded(double factor) const {
    return (x[Query].isF16() ? roundedToF16 : roundedToBf16)(static_cast<float>(factor));
  }

  double kept(Operand::Place place) const { return settings.kept ? x.back().at(place) : 1; }

  template <typename Visit>
  void forEachRow(Visit visit) const {
    for (int64_t row = 0; row < sizes[0] * sizes[1] * sizes[2]; ++row) {
      int64_t b = row / sizes[2] / sizes[1], h = row / sizes[2] % sizes[1], q = row % sizes[2];
      std::vector<double> scores(
          std::min(keys, q + 1 + settings.diagonal_band_right_bound.value_or(keys)));
      for (int64_t k = 0; k < std::ssize(scores); ++k) {
        for (int64_t d = 0; d < sizes[3]; ++d)
          scores[k] += double{x[Query].at({b, h, q, d})} * x[Key].at({b, h / members, k, d});
        scores[k] = static_cast<float>(scores[k] * settings.attn_scale +
                                       (settings.bias ? x[count].at({b, h, q, k}) : 0));
        if (k <= q - settings.diagonal_band_left_bound.value_or(q + 1))
          scores[k] = -std::numeric_limits<double>::infinity();
      }
      visit(b, h, q, scores);
    }
  }

  const cudnn_frontend::graph::SDPA_attributes &settings;
  const std::vector<Operand> &x;
  const Numbers &sizes;
  int64_t members, keys, valueFeatures;
  size_t count; ///< Of the operands before the masks.
};

} // namespace

const char *objectionToAttention(const Graph &graph) {
  auto dim = [&](Port port) { return graph.tensors[port]->dim; };
  const Numbers q = dim(Query), k = dim(Key), v = dim(Value);
  bool agree =
      k[0] == q[0] && q[1] % k[1] == 0 && k[3] == q[3] && v == Numbers{k[0], k[1], k[2], v[3]} &&
      dim(Out) == Numbers{q[0], q[1], q[2], v[3]} && dim(Stats) == Numbers{q[0], q[1], q[2], 1};
  if (isBackward(graph))
    agree &= dim(DOut) == dim(Out) && dim(DQuery) == q && dim(DKey) == k && dim(DValue) == v;
  std::vector all = graph.tensors;
  if (const auto &bias = graph.attention.bias) {
    agree &= (bias->dim[0] == 1 || bias->dim[0] == q[0]) &&
             (bias->dim[1] == 1 || bias->dim[1] == q[1]) && bias->dim[2] == q[2] &&
             bias->dim[3] == k[2];
    all.push_back(bias);
  }
  if (const auto &kept = graph.attention.kept) {
    agree &= kept->dim == Numbers{q[0], q[1], q[2], k[2]};
    all.push_back(kept);
  }
  if (!agree)
    return "the sizes of the tensors do not agree";
  if (graph.attention.diagonal_band_left_bound && q[2] > k[2])
    return "a sliding window needs as many keys as queries";
  if (graph.tensors[Stats]->data_type != DataType_t::FLOAT ||
      graph.tensors[Stats]->stride != Numbers{q[1] * q[2], q[2], 1, 1})
    return "the statistics must be dense f32";
  all.erase(all.begin() + Stats);
  for (const auto &tensor : all)
    if (tensor->data_type == DataType_t::FLOAT || tensor->data_type != all[0]->data_type ||
        tensor->stride[3] != 1 ||
        (tensor->stride[0] | tensor->stride[1] | tensor->stride[2] | q[3] | v[3]) % 8 != 0)
      return "attention takes one type of 16 bits, in rows that are multiples of 16 bytes";
  if (isBackward(graph) ? !graph.attention.deterministic_algorithm
                        : !graph.attention.generate_stats)
    return "forward must give its statistics, and backward be asked to be deterministic";
  return nullptr;
}

int64_t attentionWorkspace(const Graph &graph) {
  const Numbers &q = graph.tensors[Query]->dim, &v = graph.tensors[Value]->dim;
  int64_t ofHead = roundUp(q[2], 64) * roundUp(v[2], 128) * 2 + q[2] * 4 +
                   (q[1] > v[1] ? v[2] * (q[3] + v[3]) * 2 : 0);
  return 256 + (isBackward(graph) ? q[0] * q[1] * ofHead : 0);
}

void attend(const Graph &graph, const std::vector<Operand> &operands) {
  Attention attention(graph, operands);
  isBackward(graph) ? attention.backward() : attention.forward();
}

} // namespace berth::simulator
