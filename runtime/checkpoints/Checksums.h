// What a checkpoint says about itself: its version, and checksums over all that it holds and needs.

#pragma once

#include "runtime/files/Safetensors.h"
#include "runtime/model/Model.h"

#include <functional>

namespace berth::runtime {

/// The keys of a checkpoint's metadata. Those that end in a dot go on with a tensor's name.
namespace keys {
inline constexpr const char *version = "berth.version";
inline constexpr const char *optimizer = "berth.optimizer";
inline constexpr const char *headerChecksum = "berth.checksum";
inline constexpr const char *checksumOf = "berth.checksum.";
inline constexpr const char *frozen = "berth.frozen.";
inline constexpr const char *extra = "berth.extra.";
} // namespace keys

inline constexpr const char *checkpointVersion = "2";

inline bool isCheckpoint(const SafetensorsHeader &header) {
  return header.metadata.contains(keys::version);
}

/// A tensor's bytes, wherever they lie.
struct ByteSource {
  size_t bytes = 0;
  std::function<Status(size_t offset, void *outData, size_t bytes)> read;

  static ByteSource of(Model &model, const Binding &binding);
  static ByteSource of(const SafetensorsReader &file, const StoredTensor &tensor);

  /// Hands them to `visit` in order, a MiB at a time.
  Status forEachChunk(const std::function<Status(std::span<const char> chunk)> &visit) const;
};

/// zlib's CRC-32.
class Checksum {
public:
  void add(std::span<const char> bytes);
  /// As 8 hexadecimal digits.
  std::string text() const;

private:
  uint32_t state = ~0U;
};

Status checksumOf(const ByteSource &source, std::string &outText);
/// Over the names, types and shapes of the tensors, and all metadata but this checksum itself.
std::string checksumOf(const SafetensorsHeader &header);

/// A frozen weight's type and checksum, as a checkpoint of that version records them.
Status fingerprint(Model &model, const Binding &binding, std::string_view version,
                   std::string &outText);

/// Refuses a checkpoint of a later version, or whose header is damaged. Other files pass.
Status verifyHeader(const SafetensorsReader &file);
/// Reads the whole of a checkpoint that has checksums, and compares.
Status verifyValues(const SafetensorsReader &file);

} // namespace berth::runtime
