// `berth build`: for the Python package, which loads the library itself.

#include "compiler/Errors.h"
#include "compiler/build/Library.h"
#include "compiler/build/PlannedProject.h"
#include "tools/berth/Commands.h"

namespace berth::driver {

llvm::Error runBuild(const Arguments &arguments) {
  source::ModelText text;
  BERTH_CHECK(source::readModel(arguments.input).moveInto(text));
  // The file is a temporary one, so its name is no part of the key.
  llvm::Expected<build::PlannedProject> planned =
      build::planProject(text, arguments.plan, arguments.project, arguments.planKey);
  if (!planned)
    return planned.takeError();
  llvm::Expected<std::string> library = build::buildLibrary(planned->project);
  if (!library)
    return library.takeError();
  if (!llvm::json::isUTF8(*library))
    return makeError("the path '{0}' is not UTF-8; set BERTH_CACHE_DIR to one that is", *library);
  llvm::outs() << llvm::json::Object{{"library", *library}, {"report", std::move(planned->report)}}
               << "\n";
  return llvm::Error::success();
}

} // namespace berth::driver
