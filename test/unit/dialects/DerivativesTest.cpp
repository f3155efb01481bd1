#include "dialects/graph/GraphOps.h"

#include "llvm/ADT/StringSet.h"

#include <gtest/gtest.h>

namespace berth {
namespace {

// A model is refused if a gradient must pass an op that has neither a derivative nor a definition.
// These make no floats from floats, or take their derivative from the model.
TEST(Derivatives, NoOpLacksOne) {
  const llvm::StringSet<> exempt = {
      "and",       "backpropagate", "buffer", "check_index", "compare", "constant",
      "cotangent", "intercept",     "iota",   "not",         "or",      "parameter",
      "random",    "read",          "size",   "write",       "xor"};
  mlir::MLIRContext context;
  context.loadDialect<graph::GraphDialect>();
  auto ops = context.getRegisteredOperationsByDialect("graph");
  ASSERT_GT(ops.size(), exempt.size());
  for (mlir::RegisteredOperationName op : ops)
    EXPECT_TRUE(op.hasInterface<graph::Differentiable>() || op.hasInterface<graph::Composite>() ||
                op.hasTrait<graph::Internal>() || exempt.contains(op.stripDialect()))
        << op.getStringRef().str();
}

} // namespace
} // namespace berth
