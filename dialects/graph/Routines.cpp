// The library call behind each op that is not generated as a fused kernel.

#include "dialects/graph/Layers.h"

using namespace mlir;

namespace berth::graph {

static OpOperand *optionalUse(MutableOperandRange range) {
  return range.empty() ? nullptr : &range[0];
}

RoutineCall GemmOp::getRoutineCall() {
  Builder builder(*this);
  SmallVector<NamedAttribute> settings = {
      {"alpha", builder.getF64FloatAttr(getAlpha().convertToDouble())}};
  if (getTf32())
    settings.emplace_back("tf32", builder.getBoolAttr(true));
  return {.callee = roundsRhs() ? "roundingMatmul" : "matmul",
          .settingsType = "Matmul",
          .work = Multiplication{getLhs(), getRhs(), getResult()},
          .settings = settings,
          .operands = {{&getLhsMutable(), Access::Matrices},
                       {&getRhsMutable(), Access::Matrices},
                       {.use = optionalUse(getAddendMutable()),
                        .shape = Shape(getType().getShape()),
                        .absentType = getType().getElementType(),
                        .overwritable = true}},
          .flops = flopsOfProducts(getType().getShape(), shapeOf(getLhs()).back()),
          .pacing = plan::Pacing::one_job};
}

/// FLOPs are counted as PyTorch counts them: dense, whatever the mask.
template <typename Op>
static RoutineCall attentionCall(Op op, StringRef callee, int64_t keyProducts,
                                 int64_t valueProducts) {
  Builder builder(op);
  Shape scores(shapeOf(op.getQuery()));
  scores.back() = shapeOf(op.getKey())[2];
  Size features =
      keyProducts * shapeOf(op.getKey()).back() + valueProducts * shapeOf(op.getValue()).back();
  auto dropout =
      op.getSeeds() ? std::optional(op.getDropoutAttr().getValueAsDouble()) : std::nullopt;
  runtime::AttentionBand band = bandOf(op);
  auto tags = [&](MutableOperandRange given, Size positions) {
    return RoutineOperand{.use = optionalUse(given),
                          .shape = Shape{scores[0], scores[1], positions,
                                         given.empty() ? 0 : shapeOf(given[0].get()).back()},
                          .absentType = builder.getI64Type()};
  };
  RoutineCall call = {
      .callee = callee,
      .settingsType = "Attention",
      .work = Attending{op.getQuery(), op.getKey(), op.getValue(), op.getMask(), op.getQueryTags(),
                        op.getKeyTags(), band, std::is_same_v<Op, AttentionBackwardOp>, dropout},
      .settings = {{"scale", op.getScaleAttr()},
                   {"causal", builder.getBoolAttr(op.getCausal())},
                   {"dropout", builder.getF64FloatAttr(dropout.value_or(0))}},
      .operands = {{&op.getQueryMutable(), Access::Rows},
                   {&op.getKeyMutable(), Access::Rows},
                   {&op.getValueMutable(), Access::Rows},
                   {.use = optionalUse(op.getMaskMutable()),
                    .shape = scores,
                    .absentType = builder.getI1Type()},
                   {.use = optionalUse(op.getSeedsMutable()), .absentType = builder.getI64Type()},
                   tags(op.getQueryTagsMutable(), scores[2]),
                   tags(op.getKeyTagsMutable(), scores[3])},
      .flops = flopsOfProducts(scores, features)};
  if (op.getWindow())
    call.settings.append({{"before", builder.getI64IntegerAttr(band.before)},
                          {"after", builder.getI64IntegerAttr(band.after)}});
  if (op.getKeyTags())
    call.settings.emplace_back("relations",
                               builder.getI64IntegerAttr(op.getRelations().value_or(0)));
  return call;
}

RoutineCall AttentionForwardOp::getRoutineCall() {
  RoutineCall call = attentionCall(*this, "attention", 1, 1);
  call.resultsLike = {0};
  return call;
}

RoutineCall AttentionBackwardOp::getRoutineCall() {
  RoutineCall call = attentionCall(*this, "attentionBackward", 3, 2);
  call.operands.append({{&getOutMutable(), Access::Rows},
                        {&getLogSumExpMutable(), Access::RowMajor},
                        {&getDOutMutable(), Access::Rows}});
  call.resultsLike = {0, 1, 2};
  return call;
}

RoutineCall ScatterAddOp::getRoutineCall() {
  return {.callee = "scatterAdd",
          .settingsType = "ScatterAdd",
          .settings = {{"axis", getAxisAttr()}},
          .operands = {{.use = &getBaseMutable(), .overwritable = true},
                       {.use = &getIndicesMutable(), .shape = Shape(shapeOf(getUpdates()))},
                       {&getUpdatesMutable()}}};
}

RoutineCall CumsumOp::getRoutineCall() {
  return {.callee = "cumsum",
          .settingsType = "Cumsum",
          .settings = {{"axis", getAxisAttr()}},
          .operands = {{&getInputMutable()}}};
}

RoutineCall SetSizeOp::getRoutineCall() {
  return {.callee = "setSize",
          .settingsType = "SetSize",
          .settings = {},
          .operands = {{&getValueMutable()}},
          .pacing = plan::Pacing::by_counts};
}

RoutineCall CheckIndexOp::getRoutineCall() {
  // An index that is in range anyway stands for "no exception". An empty range has none, and takes
  // the one value that nothing would use as an index.
  int64_t harmless = getLower().isConstant() && getLower().isSurelyBelow(getUpper())
                         ? getLower().lowest()
                         : std::numeric_limits<int64_t>::max();
  return {
      .callee = "checkIndex",
      .settingsType = "CheckIndex",
      .settings = {{"lower", getLowerAttr()},
                   {"upper", getUpperAttr()},
                   {"allowed", Builder(*this).getI64IntegerAttr(getAllowed().value_or(harmless))}},
      .operands = {{&getIndicesMutable()}}};
}

IndexRange GatherOp::getIndexRange() { return {getIndices(), shapeOf(getInput())[getAxis()]}; }
IndexRange ScatterAddOp::getIndexRange() { return {getIndices(), shapeOf(getBase())[getAxis()]}; }
IndexRange EmbeddingOp::getIndexRange() { return {getIndices(), shapeOf(getTable()).front()}; }

IndexRange CrossEntropyOp::getIndexRange() {
  return {getLabels(), shapeOf(getLogits()).back(), getIgnored()};
}

} // namespace berth::graph
