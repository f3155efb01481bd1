#include "runtime/checkpoints/Checksums.h"

#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <utility>

namespace berth::runtime {
namespace {

constexpr size_t chunkBytes = size_t{1} << 20;

/// Row n gives the effect of a byte that n others follow, so that 16 bytes take one step (Kounavis
/// and Berry's slicing).
using CrcTables = std::array<std::array<uint32_t, 256>, 16>;

CrcTables makeCrcTables() {
  CrcTables tables;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t sum = byte;
    for (auto &table : tables) {
      for (int bit = 0; bit < 8; ++bit)
        sum = (sum >> 1) ^ (sum & 1 ? 0xedb88320 : 0);
      table[byte] = sum;
    }
  }
  return tables;
}

/// Version 1 read only these windows of a larger tensor.
ByteSource sampleOf(const ByteSource &whole) {
  constexpr size_t windows = 8;
  constexpr size_t windowBytes = 512;
  if (whole.bytes <= windows * windowBytes)
    return whole;
  return {windows * windowBytes, [whole](size_t, void *outData, size_t) {
            for (size_t i = 0; i < windows; ++i)
              BERTH_TRY(whole.read((whole.bytes - windowBytes) * i / (windows - 1),
                                   static_cast<char *>(outData) + i * windowBytes, windowBytes));
            return Status();
          }};
}

Status damaged(const SafetensorsReader &file, const std::string &what) {
  return Status::error(BERTH_FILE_ERROR,
                       "'%s' is damaged, or was edited: the checksum of %s does not match",
                       file.path(), what.c_str());
}

} // namespace

ByteSource ByteSource::of(Model &model, const Binding &binding) {
  return {model.shapeOf(binding).bytes,
          [&model, &binding](size_t offset, void *outData, size_t bytes) {
            return model.readPart(binding, offset, outData, bytes);
          }};
}

ByteSource ByteSource::of(const SafetensorsReader &file, const StoredTensor &tensor) {
  return {tensor.end - tensor.begin, [&file, &tensor](size_t offset, void *outData, size_t bytes) {
            return file.read(tensor, offset, outData, bytes);
          }};
}

Status ByteSource::forEachChunk(const std::function<Status(std::span<const char>)> &visit) const {
  std::vector<char> chunk(std::min(chunkBytes, bytes));
  for (size_t offset = 0; offset < bytes; offset += chunkBytes) {
    chunk.resize(std::min(chunkBytes, bytes - offset));
    BERTH_TRY(read(offset, chunk.data(), chunk.size()));
    BERTH_TRY(visit(chunk));
  }
  return {};
}

void Checksum::add(std::span<const char> bytes) {
  static const CrcTables tables = makeCrcTables();
  const auto *next = reinterpret_cast<const unsigned char *>(bytes.data());
  const unsigned char *end = next + bytes.size();
  uint32_t sum = state;
  for (; end - next >= std::ssize(tables); next += tables.size()) {
    uint32_t earlier = std::exchange(sum, 0);
#pragma GCC unroll 16
    for (size_t i = 0; i < tables.size(); ++i)
      sum ^= tables[tables.size() - 1 - i][next[i] ^ (i < 4 ? earlier >> (8 * i) & 0xff : 0)];
  }
  for (; next != end; ++next)
    sum = (sum >> 8) ^ tables[0][(sum ^ *next) & 0xff];
  state = sum;
}

std::string Checksum::text() const {
  std::array<char, 9> digits;
  std::snprintf(digits.data(), digits.size(), "%08" PRIx32, ~state);
  return digits.data();
}

Status checksumOf(const ByteSource &source, std::string &outText) {
  Checksum sum;
  BERTH_TRY(source.forEachChunk([&](std::span<const char> chunk) {
    sum.add(chunk);
    return Status();
  }));
  outText = sum.text();
  return {};
}

std::string checksumOf(const SafetensorsHeader &header) {
  Checksum sum;
  auto add = [&](const std::string &text) { sum.add({text.c_str(), text.size() + 1}); };
  for (const auto &[name, tensor] : header.tensors) {
    add(name);
    add(typeText(tensor.dtype, tensor.shape));
  }
  for (const auto &[key, value] : header.metadata)
    if (key != keys::headerChecksum) {
      add(key);
      add(value);
    }
  return sum.text();
}

Status fingerprint(Model &model, const Binding &binding, std::string_view version,
                   std::string &outText) {
  ByteSource whole = ByteSource::of(model, binding);
  BERTH_TRY(checksumOf(version == "1" ? sampleOf(whole) : whole, outText));
  outText = typeText(binding.info) + " " + outText;
  return {};
}

Status verifyHeader(const SafetensorsReader &file) {
  const SafetensorsHeader &header = file.header();
  std::string version = header.text(keys::version);
  if (isCheckpoint(header) && version != "1" && version != checkpointVersion)
    return Status::error(BERTH_FILE_ERROR,
                         "'%s' is a checkpoint of version %s, but this Berth reads versions 1 to "
                         "%s; open it with a newer one",
                         file.path(), version.c_str(), checkpointVersion);
  std::string saved = header.text(keys::headerChecksum);
  bool hasChecksum = version == checkpointVersion || !saved.empty();
  return !hasChecksum || saved == checksumOf(header) ? Status() : damaged(file, "its header");
}

Status verifyValues(const SafetensorsReader &file) {
  if (!file.header().metadata.contains(keys::headerChecksum))
    return {};
  for (const auto &[name, tensor] : file.header().tensors) {
    std::string own;
    BERTH_TRY(checksumOf(ByteSource::of(file, tensor), own));
    if (own != file.header().text(keys::checksumOf + name))
      return damaged(file, "'" + name + "'");
  }
  return {};
}

} // namespace berth::runtime
