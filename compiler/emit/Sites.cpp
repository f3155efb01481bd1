#include "compiler/emit/Sites.h"

#include "compiler/emit/Literals.h"
#include "dialects/plan/PlanQueries.h"
#include "passes/schedule/CostModel.h"

#include "llvm/Support/Path.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {
namespace {

std::string shapeText(ArrayRef<Size> sizes) {
  return "[" + llvm::join(llvm::map_range(sizes, std::mem_fn(&Size::name)), "x") + "]";
}

/// The first two operands of a routine, or the loops of a fused kernel.
std::string shapesOf(Operation *kernel) {
  if (auto transfer = dyn_cast<plan::TransferOp>(kernel))
    return shapeText(cast<TensorType>(transfer.getSignature().getInput(0)).getShape());
  if (auto fused = dyn_cast<plan::FusedOp>(kernel))
    return shapeText(fused.getRows()) +
           (fused.getLanes().empty() ? "" : " along " + shapeText(fused.getLanes()));
  SmallVector<std::string> shapes;
  for (Attribute entry : cast<plan::RoutineOp>(kernel).getViews())
    if (auto view = dyn_cast<plan::ViewAttr>(entry); view && shapes.size() < 2)
      shapes.push_back(shapeText(view.getSizes()));
  return llvm::join(shapes, " ");
}

StringRef phaseOf(plan::LaunchOp launch, bool afterBoundary) {
  if (launch->hasAttr(plan::redoneAttribute))
    return "recomputed";
  return afterBoundary && !launch->hasAttr(plan::forwardAttribute) ? "backward and update"
                                                                   : "forward";
}

} // namespace

SmallVector<size_t> Sites::add(plan::EntryOp entry) {
  SmallVector<size_t> found;
  bool afterBoundary = entry.getKind() == plan::EntryKind::backward;
  for (Operation &op : entry.getOps()) {
    afterBoundary |= isa<plan::BoundaryOp>(op);
    if (auto launch = dyn_cast<plan::LaunchOp>(op))
      found.push_back(numberOf(launch, afterBoundary));
  }
  return found;
}

Origin Sites::originOf(plan::LaunchOp launch) const {
  Origin origin = describe(launch.getLoc());
  if (hidesFolders && llvm::sys::path::is_absolute(origin.source))
    origin.source = llvm::sys::path::filename(origin.source).str();
  return origin;
}

size_t Sites::numberOf(plan::LaunchOp launch, bool afterBoundary) {
  std::string &kernelText = kernelTexts[launch.getKernelAttr()];
  if (kernelText.empty()) {
    auto kernel = symbols.lookup<plan::KernelOpInterface>(launch.getKernel());
    kernelText =
        formatv("{0}, {1}, {2}, {3}", stringLiteral(launch.getKernel()),
                stringLiteral(shapesOf(kernel)), kernel.getFlops(), schedule::bytesMovedBy(kernel));
  }
  Origin origin = originOf(launch);
  std::string row = formatv(
      "{{{0}, {1}, {2}, {3}},", kernelText, stringLiteral(origin.module),
      stringLiteral(origin.source),
      stringLiteral(transferOf(launch, symbols) ? "transfers" : phaseOf(launch, afterBoundary)));
  auto [found, isNew] = numbers.try_emplace(row, table.size());
  if (isNew)
    table.push_back(row);
  return found->second;
}

} // namespace berth::emit
