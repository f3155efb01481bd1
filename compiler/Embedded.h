// Files that the build embeds, so that the driver needs none beside it.

#pragma once

#include <span>
#include <string_view>

namespace berth {

struct EmbeddedFile {
  std::string_view name;
  std::string_view bytes;
};

/// By their paths, such as "runtime/cpu/Device.h". Generated folders carry them.
std::span<const EmbeddedFile> runtimeSources();
/// The runtime as it was built with Berth: its portable part, then the CPU's routines from the
/// oldest instruction set to the newest. Each is named by the extensions that it needs, such as
/// "avx2 fma".
std::span<const EmbeddedFile> runtimeArchives();
/// The markup, style and script of the page that `berth plan --html` fills in.
std::span<const EmbeddedFile> pageFiles();
/// docs/reference/ir.md, whose tables give the form of each op.
std::span<const EmbeddedFile> irReference();

} // namespace berth
