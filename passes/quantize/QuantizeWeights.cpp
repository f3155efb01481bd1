// QuantizeWeights: replaces the frozen weights of matmuls by codes and scales.
//
// Ensures: a frozen matrix `NAME` that is a factor of a matmul, and that only matmuls and
//   embeddings read, becomes `NAME_codes` and `NAME_scales`, unless those would be no smaller. The
//   runtime makes them from the weight as that is loaded or initialized. So does a stack of experts
//   that only grouped products read, whose matrices follow each other as rows.
// Method: blocks run along the axis that the first product sums, as in `berth.quantize`, but along
//   the rows of an embedding.

#define GEN_PASS_DEF_QUANTIZEWEIGHTS
#include "dialects/Names.h"
#include "dialects/graph/Formulas.h"
#include "dialects/graph/Quantization.h"
#include "passes/Passes.h"
#include "passes/quantize/WeightView.h"

#include "llvm/ADT/StringSet.h"

using namespace mlir;

namespace berth::quantize {
namespace {

using graph::Expr;

/// All that the entries do with one parameter.
struct Uses {
  void add(graph::ReadOp read) {
    reads.push_back(read);
    if (rankOf(read) == 3)
      followStack(read);
    else
      follow(read, read);
  }

  /// Whether codes could stand in for it everywhere.
  bool allowCodes() const { return sumsRows && !other; }
  bool needTranspose() const { return sumsRows == true && !lookedUp; }

  SmallVector<graph::ReadOp, 2> reads;

private:
  void followStack(Value stack) {
    for (OpOperand &use : stack.getUses()) {
      Operation *user = use.getOwner();
      auto transpose = dyn_cast<graph::TransposeOp>(user);
      if (isa<graph::GroupedMatmulOp>(user))
        sumsRows = false;
      else if (isa<graph::CastOp, graph::DetachOp>(user) ||
               (transpose && transpose.getOrder().front() == 0))
        followStack(user->getResult(0));
      else
        other = true;
    }
  }

  void follow(Value value, Value read) {
    std::optional<WeightView> view = WeightView::of(value);
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      if (view && isa<graph::MatmulOp>(user)) {
        sumsRows = sumsRows.value_or((use.getOperandNumber() == 1) != view->transposed);
      } else if (view && isa<graph::EmbeddingOp>(user) && !view->transposed) {
        lookedUp = true;
      } else if (auto next =
                     user->getNumResults() == 1 ? WeightView::of(user->getResult(0)) : std::nullopt;
                 next && next->matrix == read) {
        follow(user->getResult(0), read);
      } else {
        other = true;
      }
    }
  }

  /// Which axis the first product sums, if there is one.
  std::optional<bool> sumsRows;
  bool lookedUp = false;
  bool other = false;
};

class Quantizer {
public:
  Quantizer(ModuleOp model, graph::Quantization format) : format(format), b(model) {
    for (Operation &symbol : *model.getBody())
      taken.insert_range(namesOf(&symbol));
  }

  void tryToReplace(graph::ParameterOp weight, const Uses &uses) {
    bool transposed = uses.needTranspose();
    auto bounds = weight.getType().getBounds();
    int64_t rows = transposed ? bounds[1] : llvm::product_of(ArrayRef(bounds).drop_back());
    int64_t columns = transposed ? bounds[0] : bounds.back();
    int64_t blocks = graph::blocksFor(columns);
    auto codesType = TensorType::get({rows, blocks * graph::bytesPerBlock(format)}, b.getI8Type());
    auto scalesType = TensorType::get({rows, blocks}, b.getF32Type());
    if (bytesOf(codesType) + bytesOf(scalesType) >= bytesOf(weight.getType()))
      return;

    graph::ParameterOp codes = declare(weight, "_codes", codesType);
    graph::ParameterOp scales = declare(weight, "_scales", scalesType);
    NamedAttrList source;
    source.set("name", weight.getSymNameAttr());
    source.set("type", weight.getTypeAttr());
    source.set("scales", scales.getSymNameAttr());
    source.set("transposed", b.getBoolAttr(transposed));
    for (StringRef key : {"aliases", "initializer"})
      if (Attribute value = weight->getAttr(key))
        source.set(key, value);
    codes->setAttr(quantizedFromAttribute, source.getDictionary(b.getContext()));

    for (graph::ReadOp read : uses.reads) {
      graph::ExprBuilder at(read);
      Value readCodes = graph::ReadOp::create(at, codesType, codes.getSymName());
      Value readScales = graph::ReadOp::create(at, scalesType, scales.getSymName());
      Expr matrix = at.of(graph::DequantizeOp::create(at, format, readCodes, readScales))
                        .slice(1, 0, columns)
                        .cast(read.getType().getElementType());
      read.replaceAllUsesWith(
          Value(transposed ? matrix.transpose() : matrix.reshape(shapeOf(read))));
      read.erase();
    }
    weight.erase();
    ++replaced;
  }

  int64_t replaced = 0;
  bool clashed = false;

private:
  graph::ParameterOp declare(graph::ParameterOp weight, StringRef suffix, TensorType type) {
    SmallVector<Attribute> names;
    for (StringRef name : namesOf(weight)) {
      StringAttr own = b.getStringAttr(name + suffix);
      names.push_back(own);
      if (!taken.insert(own).second) {
        emitError(weight.getLoc())
            << "cannot quantize '" << name << "': the name '" << own.getValue() << "' is taken";
        clashed = true;
      }
    }
    b.setInsertionPoint(weight);
    auto part = cast<graph::ParameterOp>(b.clone(*weight));
    part.setSymNameAttr(cast<StringAttr>(names.front()));
    part.setType(type);
    part.removeInitializerAttr();
    if (names.size() > 1)
      part.setAliasesAttr(b.getArrayAttr(ArrayRef(names).drop_front()));
    return part;
  }

  graph::Quantization format;
  OpBuilder b;
  llvm::StringSet<> taken;
};

struct QuantizeWeights : impl::QuantizeWeightsBase<QuantizeWeights> {
  using QuantizeWeightsBase::QuantizeWeightsBase;

  void transform() override {
    ModuleOp model = getOperation();
    auto fail = [&](const Twine &message) {
      emitError(model.getLoc()) << message;
      signalPassFailure();
    };
    std::optional<graph::Quantization> chosen = graph::symbolizeQuantization(format);
    if (!chosen || chosen == graph::Quantization::fp4)
      return fail("weights are quantized to int8 or nf4, not '" + format + "'");

    auto weights = llvm::to_vector(model.getOps<graph::ParameterOp>());
    for (const std::string &pattern : skip)
      if (llvm::none_of(weights, [&](auto weight) { return matchesSymbol(pattern, weight); }))
        return fail("cannot skip '" + pattern + "': no parameter has such a name");
    DenseMap<StringAttr, Uses> uses;
    model.walk([&](graph::ReadOp read) { uses[read.getStateAttr().getAttr()].add(read); });

    Quantizer quantizer(model, *chosen);
    for (graph::ParameterOp weight : weights) {
      const Uses &own = uses[weight.getSymNameAttr()];
      if (weight.getTraining() == graph::Training::frozen && own.allowCodes() &&
          llvm::none_of(skip,
                        [&](const std::string &pattern) { return matchesSymbol(pattern, weight); }))
        quantizer.tryToReplace(weight, own);
    }
    if (quantizer.clashed)
      return signalPassFailure();
    if (quantizer.replaced == 0)
      fail("there is nothing to quantize: no frozen weight of a matmul would become smaller");
  }
};

} // namespace
} // namespace berth::quantize
