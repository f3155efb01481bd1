// `berth compile`: writes a folder that builds alone.

#include "compiler/build/PlannedProject.h"
#include "compiler/emit/OutputFolder.h"
#include "tools/berth/Commands.h"

namespace berth::driver {

llvm::Error runCompile(const Arguments &arguments) {
  llvm::Expected<build::PlannedProject> planned =
      build::planProject(arguments.input, arguments.plan, arguments.project);
  return planned ? emit::writeProject(arguments.output, planned->project) : planned.takeError();
}

} // namespace berth::driver
