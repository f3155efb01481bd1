// The commands of `berth`. Each is in a file of its name, and prints its results to standard
// output.

#pragma once

#include "tools/berth/Arguments.h"

namespace berth::driver {

llvm::Error runPlan(const Arguments &arguments);
llvm::Error runCompile(const Arguments &arguments);
llvm::Error runTrain(const Arguments &arguments);
llvm::Error runRun(const Arguments &arguments);
llvm::Error runIdentify(const Arguments &arguments);
llvm::Error runBuild(const Arguments &arguments);
llvm::Error runPack(const Arguments &arguments);

} // namespace berth::driver
