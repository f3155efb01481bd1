// The JSON header of a safetensors file. Its depth is fixed, so the parser follows the format's
// own grammar and builds no tree.

#include "runtime/files/SafetensorsHeader.h"

#include "runtime/files/JsonReader.h"
#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <cinttypes>
#include <tuple>

namespace berth::runtime {
namespace {

constexpr std::string_view metadataKey = "__metadata__";

class Parser : JsonReader {
public:
  explicit Parser(std::string_view json) : JsonReader(json, "the header") {}

  Status parseHeader(SafetensorsHeader &header) {
    BERTH_TRY(parseObject([&](const std::string &name) {
      if (name == metadataKey)
        return parseMetadata(header);
      auto [place, isNew] = header.tensors.try_emplace(name);
      if (!isNew)
        return Status::error(BERTH_FILE_ERROR, "it has two tensors named '%s'", name.c_str());
      return parseTensor(name, place->second);
    }));
    return expectEnd();
  }

private:
  Status parseMetadata(SafetensorsHeader &header) {
    if (consume("null"))
      return {};
    return parseObject([&](const std::string &key) { return parseString(header.metadata[key]); });
  }

  Status parseTensor(const std::string &name, StoredTensor &tensor) {
    std::vector<int64_t> offsets;
    bool hasShape = false;
    BERTH_TRY(parseObject([&](const std::string &key) {
      hasShape |= key == "shape";
      if (key == "dtype")
        return parseString(tensor.dtype);
      if (key == "shape" || key == "data_offsets")
        return parseSizes(key == "shape" ? tensor.shape : offsets);
      return Status::error(BERTH_FILE_ERROR, "tensor '%s' has an unknown field '%s'", name.c_str(),
                           key.c_str());
    }));
    if (tensor.dtype.empty() || !hasShape || offsets.size() != 2 || offsets[0] > offsets[1])
      return Status::error(BERTH_FILE_ERROR,
                           "tensor '%s' needs a dtype, a shape and two ascending data_offsets",
                           name.c_str());
    tensor.begin = static_cast<uint64_t>(offsets[0]);
    tensor.end = static_cast<uint64_t>(offsets[1]);
    return {};
  }
};

Status checkTiling(const SafetensorsHeader &header, uint64_t dataBytes) {
  std::vector<std::tuple<uint64_t, uint64_t, const char *>> ranges;
  ranges.reserve(header.tensors.size());
  for (const auto &[name, tensor] : header.tensors)
    ranges.emplace_back(tensor.begin, tensor.end, name.c_str());
  std::sort(ranges.begin(), ranges.end());
  uint64_t covered = 0;
  for (auto [begin, end, name] : ranges) {
    if (begin != covered)
      return Status::error(BERTH_FILE_ERROR,
                           "tensor '%s' starts at offset %" PRIu64
                           ", but the one before it ends at %" PRIu64,
                           name, begin, covered);
    if (end > dataBytes)
      return Status::error(BERTH_FILE_ERROR,
                           "it is truncated: tensor '%s' ends at offset %" PRIu64
                           ", but the data has %" PRIu64 " bytes",
                           name, end, dataBytes);
    covered = end;
  }
  if (covered != dataBytes)
    return Status::error(BERTH_FILE_ERROR, "%" PRIu64 " bytes follow its last tensor",
                         dataBytes - covered);
  return {};
}

} // namespace

Status checkSize(const std::string &name, const StoredTensor &tensor) {
  if (const ElementType *type = findElementType(&ElementType::inFiles, tensor.dtype)) {
    bool isEmpty = std::count(tensor.shape.begin(), tensor.shape.end(), 0) > 0;
    uint64_t bytes = isEmpty ? 0 : type->bytes;
    bool overflows = false;
    for (int64_t size : tensor.shape)
      overflows |= __builtin_mul_overflow(bytes, size, &bytes);
    if (overflows || bytes != tensor.end - tensor.begin)
      return Status::error(BERTH_FILE_ERROR, "tensor '%s' is %s, but is given %" PRIu64 " bytes",
                           name.c_str(), typeText(tensor.dtype, tensor.shape).c_str(),
                           tensor.end - tensor.begin);
  }
  return {};
}

std::string quoteJson(std::string_view text) {
  constexpr std::string_view digits = "0123456789abcdef";
  std::string quoted = "\"";
  for (char c : text) {
    auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || c == '"' || c == '\\')
      quoted += {'\\', 'u', '0', '0', digits[byte / 16], digits[byte % 16]};
    else
      quoted += c;
  }
  return quoted + '"';
}

Status SafetensorsHeader::parse(std::string_view json, uint64_t dataBytes) {
  BERTH_TRY(Parser(json).parseHeader(*this));
  for (const auto &[name, tensor] : tensors)
    BERTH_TRY(checkSize(name, tensor));
  return checkTiling(*this, dataBytes);
}

std::string SafetensorsHeader::print() const {
  std::string json = "{" + quoteJson(metadataKey) + ":{";
  for (const auto &[key, value] : metadata)
    json += (json.back() == '{' ? "" : ",") + quoteJson(key) + ":" + quoteJson(value);
  json += "}";
  for (const auto &[name, tensor] : tensors)
    json += "," + quoteJson(name) + R"(:{"dtype":)" + quoteJson(tensor.dtype) + R"(,"shape":)" +
            shapeText(tensor.shape) + R"(,"data_offsets":[)" + std::to_string(tensor.begin) + "," +
            std::to_string(tensor.end) + "]}";
  json += "}";
  json.resize((json.size() + 7) / 8 * 8, ' ');
  return json;
}

} // namespace berth::runtime
