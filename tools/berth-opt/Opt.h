// berth-opt: runs any of Berth's passes alone, or all of them, as mlir-opt does MLIR's.

#pragma once

namespace berth::opt {

/// The whole program, which returns its exit status.
int runPasses(int argc, char **argv);

} // namespace berth::opt
