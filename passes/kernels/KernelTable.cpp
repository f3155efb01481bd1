#include "passes/kernels/KernelTable.h"

#include "mlir/IR/BuiltinOps.h"

using namespace mlir;

namespace berth::kernels {

KernelTable::KernelTable(ModuleOp module)
    : symbols(module), firstEntry(llvm::find_if(*module.getBody(), llvm::IsaPred<plan::EntryOp>)),
      count(llvm::range_size(module.getOps<plan::KernelOpInterface>())) {}

StringAttr KernelTable::add(OwningOpRef<Operation *> kernel) {
  std::string text;
  llvm::raw_string_ostream stream(text);
  kernel->print(stream, OpPrintingFlags().assumeVerified().useLocalScope());

  StringAttr &name = namesByText[text];
  if (!name) {
    StringRef stem = SymbolTable::getSymbolName(*kernel);
    SymbolTable::setSymbolName(*kernel, (stem + "_" + Twine(count++)).str());
    name = symbols.insert(kernel.release(), firstEntry);
  }
  return name;
}

StringAttr KernelTable::addCopy(plan::KernelOpInterface kernel) {
  Operation *copy = kernel->clone();
  StringRef numbered = SymbolTable::getSymbolName(kernel);
  SymbolTable::setSymbolName(copy, numbered.rtrim("_0123456789"));
  return add(copy);
}

plan::LaunchOp KernelTable::launch(OpBuilder &b, Location loc, OwningOpRef<Operation *> kernel,
                                   ValueRange inputs) {
  FunctionType signature = cast<plan::KernelOpInterface>(*kernel).getSignature();
  return plan::LaunchOp::create(b, loc, signature.getResults(),
                                FlatSymbolRefAttr::get(add(std::move(kernel))), inputs,
                                ValueRange(), Value());
}

} // namespace berth::kernels
