// `berth identify`: for `berth import`, which names the formats that it refuses as the driver does.

#include "compiler/source/Formats.h"
#include "tools/berth/Commands.h"

namespace berth::driver {

llvm::Error runIdentify(const Arguments &arguments) {
  std::optional<source::Format> format = source::identifyFile(arguments.input);
  if (format && format->kind != source::Format::Importable)
    llvm::outs() << format->what << "\n" << format->advice << "\n";
  return llvm::Error::success();
}

} // namespace berth::driver
