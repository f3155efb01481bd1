#include "dialects/Origin.h"

#include "mlir/IR/BuiltinAttributes.h"
#include "llvm/Support/FormatVariadic.h"

berth::Origin berth::describe(mlir::Location location) {
  Origin origin;
  if (auto named = location->findInstanceOf<mlir::NameLoc>())
    origin.module = named.getName().str();
  if (auto file = location->findInstanceOf<mlir::FileLineColRange>())
    origin.source = llvm::formatv("{0}:{1}:{2}", file.getFilename().getValue(), file.getStartLine(),
                                  file.getStartColumn());
  return origin;
}

mlir::Location berth::withResults(mlir::Location main, llvm::ArrayRef<mlir::Location> results) {
  if (results.size() == 1)
    return results.front();
  auto list = llvm::to_vector_of<mlir::Attribute>(results);
  return mlir::FusedLoc::get(main.getContext(), main,
                             mlir::ArrayAttr::get(main.getContext(), list));
}

mlir::Location berth::locationOf(mlir::Value value) {
  auto result = llvm::dyn_cast<mlir::OpResult>(value);
  auto fused = llvm::dyn_cast<mlir::FusedLoc>(value.getLoc());
  auto list = fused ? llvm::dyn_cast_if_present<mlir::ArrayAttr>(fused.getMetadata()) : nullptr;
  if (result && list && result.getResultNumber() < list.size())
    if (auto own = llvm::dyn_cast<mlir::LocationAttr>(list[result.getResultNumber()]))
      return own;
  return value.getLoc();
}
