#include "compiler/emit/SizePrinter.h"

using namespace mlir;
using llvm::formatv;

namespace berth::emit {

std::string sizeExpression(Size size, function_ref<std::string(const Atom &)> variable) {
  std::string text = size.text([&](const Atom &atom) {
    if (atom.kind != Atom::Kind::Quotient)
      return variable(atom);
    return formatv("({0} / {1})", sizeExpression(atom.operand, variable), atom.number).str();
  });
  return size.isConstant() || size.atom() ? text : "(" + text + ")";
}

size_t slotOf(const Atom &symbol, ModuleOp module) {
  ArrayRef<Size> given = plan::givenSizes(module);
  return llvm::find(given, symbol.size()) - given.begin();
}

SizePrinter::SizePrinter(plan::KernelOpInterface kernel)
    : kernel(kernel), atoms(bounded::atomsIn(kernel)) {
  llvm::erase_if(atoms, [](const Atom *atom) { return atom->kind == Atom::Kind::Quotient; });
}

std::string SizePrinter::operator()(Size size) const {
  return sizeExpression(size, [&](const Atom &atom) {
    return "size" + std::to_string(llvm::find(atoms, &atom) - atoms.begin());
  });
}

std::string SizePrinter::list(ArrayRef<Size> sizes) const {
  return "{" +
         llvm::join(llvm::map_to_vector(sizes, [&](Size size) { return (*this)(size); }), ", ") +
         "}";
}

SmallVector<std::string> SizePrinter::variables() const {
  return llvm::map_to_vector(atoms, [&](const Atom *atom) { return (*this)(atom->size()); });
}

SmallVector<std::string> SizePrinter::definitions(StringRef space) const {
  plan::KernelOpInterface op = kernel;
  size_t inputs = op.getSignature().getNumInputs();
  size_t table = inputs + op.getSignature().getNumResults() + (op.getWorkspaceBytes() > 0 ? 1 : 0);
  ArrayRef<Size> counts = plan::countsOf(op);
  auto valueOf = [&](const Atom &atom) -> std::string {
    if (atom.kind == Atom::Kind::Piece)
      return formatv("berth::runtime::pieceOf({0}, {1}, arguments[{2}])", (*this)(atom.operand),
                     (*this)(atom.cap), table + 1 + atom.depth);
    if (atom.kind == Atom::Kind::Headroom)
      return formatv("berth::runtime::headroomOf({0}, {1}, {2})", (*this)(atom.operand),
                     atom.operand.highest(), (*this)(atom.cap));
    if (const Size *count = llvm::find(counts, atom.size()); count != counts.end())
      return formatv(
          "berth::runtime::within({0}::countAt({0}::deviceOf(device), arguments[{1}]), {2}, {3})",
          space, inputs - (counts.end() - count), atom.lowest, atom.highest);
    return formatv("static_cast<const int64_t *>(arguments[{0}])[{1}]", table,
                   slotOf(atom, op->getParentOfType<ModuleOp>()));
  };
  return llvm::map_to_vector(atoms, [&](const Atom *atom) -> std::string {
    return formatv("[[maybe_unused]] const int64_t {0} = {1};", (*this)(atom->size()),
                   valueOf(*atom));
  });
}

} // namespace berth::emit
