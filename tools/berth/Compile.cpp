// `berth compile`: writes a folder that builds alone.

#include "compiler/Errors.h"
#include "compiler/build/PlannedProject.h"
#include "compiler/emit/OutputFolder.h"
#include "tools/berth/Commands.h"

namespace berth::driver {

llvm::Error runCompile(const Arguments &arguments) {
  source::ModelText text;
  BERTH_CHECK(source::readModel(arguments.input).moveInto(text));
  llvm::Expected<build::PlannedProject> planned =
      build::planProject(text, arguments.plan, arguments.project);
  return planned ? emit::writeProject(arguments.output, planned->project) : planned.takeError();
}

} // namespace berth::driver
