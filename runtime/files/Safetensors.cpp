// Reads and starts safetensors files.

#include "runtime/files/Safetensors.h"

#include <bit>
#include <cinttypes>

namespace berth::runtime {

static_assert(std::endian::native == std::endian::little, "files are read without conversion");

Status readJsonFile(const std::string &path, std::string &outText) {
  InputFile file;
  BERTH_TRY(file.open(path.c_str()));
  if (file.size() > maxJsonBytes)
    return Status::error(BERTH_FILE_ERROR, "'%s' is too large for a file of JSON", path.c_str());
  outText.resize(file.size());
  return file.read(0, outText.data(), outText.size());
}

Status SafetensorsReader::open(const char *path) {
  BERTH_TRY(file.open(path));
  if (Status status = readHeader(); !status.ok())
    return Status::error(status.code(), "'%s' is not a valid safetensors file: %s", path,
                         status.message());
  return {};
}

Status SafetensorsReader::readHeader() {
  uint64_t headerBytes = 0;
  if (file.size() < sizeof headerBytes)
    return Status::error(BERTH_FILE_ERROR, "it has only %" PRIu64 " bytes", file.size());
  BERTH_TRY(file.read(0, &headerBytes, sizeof headerBytes));
  if (headerBytes > maxJsonBytes)
    return Status::error(BERTH_FILE_ERROR, "it does not start with the length of a header");
  dataStart = sizeof headerBytes + headerBytes;
  if (dataStart > file.size())
    return Status::error(BERTH_FILE_ERROR,
                         "it is truncated: its header ends at byte %" PRIu64 ", but it has %" PRIu64
                         " bytes",
                         dataStart, file.size());
  std::string json(headerBytes, '\0');
  BERTH_TRY(file.read(sizeof headerBytes, json.data(), json.size()));
  return parsed.parse(json, file.size() - dataStart);
}

const StoredTensor *SafetensorsReader::find(std::string_view name) const {
  auto found = parsed.tensors.find(name);
  return found == parsed.tensors.end() ? nullptr : &found->second;
}

Status refuseToReplaceTensors(const char *path) {
  if (!SafetensorsReader().open(path).ok())
    return {};
  return Status::error(BERTH_FILE_ERROR, "will not replace '%s', which holds tensors", path);
}

Status appendSafetensorsHeader(AtomicFile &file, const SafetensorsHeader &header) {
  std::string json = header.print();
  uint64_t headerBytes = json.size();
  BERTH_TRY(file.append(&headerBytes, sizeof headerBytes));
  return file.append(json.data(), json.size());
}

} // namespace berth::runtime
