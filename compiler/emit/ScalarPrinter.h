// ScalarPrinter: prints the arithmetic of a fused kernel as C++ that both targets compile.
//
// The emitter that owns it prints the loops, and names their counters `i0`, `i1`, ... The printer
// prints each value where it is first asked for, unless an enclosing block already has it.

#pragma once

#include "compiler/emit/SizePrinter.h"
#include "dialects/plan/PlanOps.h"

#include "mlir/Support/IndentedOstream.h"
#include "llvm/ADT/MapVector.h"
#include "llvm/Support/FormatVariadic.h"

#include <string>

namespace berth::emit {

class ScalarPrinter {
public:
  ScalarPrinter(plan::FusedOp kernel, llvm::raw_ostream &out);

  /// A pointer to each operand and then each result, such as `const float *` and `in0`.
  struct Pointer {
    std::string type;
    std::string name;
  };
  llvm::SmallVector<Pointer> pointers();

  /// The type that holds a scalar while a kernel works on it: `float` for a half.
  static llvm::StringRef typeName(mlir::Type scalar);
  static std::string fromMemory(mlir::Type scalar, llvm::StringRef element);
  /// Whether the op's result is a half that a float must be rounded to.
  static bool rounds(mlir::Operation *op);
  /// What a reduction starts from, and one step of it.
  static std::string identity(plan::ReduceOp reduction);
  static std::string combine(plan::ReduceOp reduction, llvm::StringRef x, llvm::StringRef y);

  template <typename... Arguments>
  void line(const char *format, Arguments &&...arguments) {
    out << llvm::formatv(format, std::forward<Arguments>(arguments)...) << '\n';
  }
  /// Prints `header {`, the body, and `}` with `after`. Values printed inside are then forgotten.
  void block(llvm::StringRef header, llvm::function_ref<void()> body, llvm::StringRef after = "");

  /// Declares the counters from `firstLoop` on, which run over `sizes`, from one flat count.
  void counters(llvm::StringRef type, llvm::StringRef flat, unsigned firstLoop,
                llvm::ArrayRef<Size> sizes);

  /// Prints whatever `value` still needs, and returns an expression for it.
  std::string print(mlir::Value value);
  /// The same, as an element to store.
  std::string toMemory(mlir::Value value);
  /// Prints the part of `values` that no loop from `firstLoop` on affects. Unless that is a row
  /// loop, the reductions that they use must be bound.
  void printInvariants(llvm::ArrayRef<mlir::Value> values, unsigned firstLoop);
  /// Every value is printed before the first store, so a result may replace an operand.
  void printStores(llvm::ArrayRef<plan::StoreOp> stores);
  /// Gives a reduction's result, or a load that the emitter has made itself, an expression.
  void bind(mlir::Value value, std::string expression) { names[value] = std::move(expression); }

  /// The element offset of a load or store, without any run-time shift.
  std::string address(llvm::ArrayRef<Size> strides, Size offset) const;

  const SizePrinter size;

private:
  std::string expression(mlir::Operation *op);
  std::string loadExpression(plan::LoadOp load);

  plan::FusedOp kernel;
  mlir::raw_indented_ostream out;
  llvm::MapVector<mlir::Value, std::string> names;
  /// How many loops, from the outermost, must have begun before each value can be computed.
  llvm::DenseMap<mlir::Value, unsigned> depths;
  unsigned nextName = 0;
};

} // namespace berth::emit
