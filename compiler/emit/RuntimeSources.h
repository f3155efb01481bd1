// The text of runtime/, embedded when the compiler is built, so that it needs no files beside it.

#pragma once

#include <span>
#include <string_view>

namespace berth::emit {

struct EmbeddedFile {
  std::string_view path; ///< "runtime/cpu/Device.h"
  std::string_view text;
};

std::span<const EmbeddedFile> runtimeSources();

/// The BERTH_API_VERSION of those sources.
int runtimeApiVersion();

} // namespace berth::emit
