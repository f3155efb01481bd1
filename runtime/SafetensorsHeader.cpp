// The JSON header of a safetensors file. Its depth is fixed, so the parser follows the format's
// own grammar and builds no tree.

#include "runtime/SafetensorsHeader.h"

#include "runtime/TensorInfo.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cinttypes>
#include <optional>
#include <tuple>

namespace berth::runtime {
namespace {

constexpr std::string_view metadataKey = "__metadata__";

class Parser {
public:
  explicit Parser(std::string_view json) : json(json) {}

  Status parseHeader(SafetensorsHeader &header) {
    BERTH_TRY(parseObject([&](const std::string &name) {
      if (name == metadataKey)
        return parseMetadata(header);
      auto [place, isNew] = header.tensors.try_emplace(name);
      if (!isNew)
        return Status::error(BERTH_FILE_ERROR, "it has two tensors named '%s'", name.c_str());
      return parseTensor(name, place->second);
    }));
    skipSpace();
    return position == json.size() ? Status() : expected("the end of the header");
  }

private:
  Status expected(const char *what) const {
    return Status::error(BERTH_FILE_ERROR, "expected %s at byte %zu of the header", what, position);
  }

  void skipSpace() {
    position = std::min(json.find_first_not_of(" \t\r\n", position), json.size());
  }

  bool consume(std::string_view token) {
    skipSpace();
    if (!json.substr(position).starts_with(token))
      return false;
    position += token.size();
    return true;
  }

  template <typename ParseValue>
  Status parseObject(ParseValue parseValue) {
    if (!consume("{"))
      return expected("'{'");
    if (consume("}"))
      return {};
    do {
      std::string key;
      BERTH_TRY(parseString(key));
      if (!consume(":"))
        return expected("':'");
      BERTH_TRY(parseValue(key));
    } while (consume(","));
    return consume("}") ? Status() : expected("',' or '}'");
  }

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

  Status parseSizes(std::vector<int64_t> &sizes) {
    sizes.clear();
    if (!consume("["))
      return expected("'['");
    if (consume("]"))
      return {};
    do {
      skipSpace();
      int64_t size = 0;
      auto [end, error] = std::from_chars(json.data() + position, json.data() + json.size(), size);
      if (error != std::errc() || size < 0)
        return expected("a size from 0 to 2^63 - 1");
      position = static_cast<size_t>(end - json.data());
      sizes.push_back(size);
    } while (consume(","));
    return consume("]") ? Status() : expected("',' or ']'");
  }

  Status parseString(std::string &text) {
    text.clear();
    if (!consume("\""))
      return expected("a string");
    while (position < json.size()) {
      char c = json[position++];
      if (c == '"')
        return {};
      if (c == '\\')
        BERTH_TRY(parseEscape(text));
      else
        text += c;
    }
    return expected("the end of a string");
  }

  Status parseEscape(std::string &text) {
    constexpr std::string_view letters = "\"\\/bfnrt";
    constexpr std::string_view meanings = "\"\\/\b\f\n\r\t";
    size_t simple = position < json.size() ? letters.find(json[position]) : std::string_view::npos;
    if (simple != std::string_view::npos) {
      text += meanings[simple];
      ++position;
      return {};
    }
    std::optional<uint32_t> point = parseCodeUnit("u");
    if (!point)
      return expected("an escape sequence");
    if (*point >> 10 == 0xd800 >> 10) {
      std::optional<uint32_t> low = parseCodeUnit("\\u");
      if (!low || *low >> 10 != 0xdc00 >> 10)
        return expected("the second half of a surrogate pair");
      *point = 0x10000 + ((*point & 0x3ff) << 10) + (*low & 0x3ff);
    }
    appendUtf8(text, *point);
    return {};
  }

  std::optional<uint32_t> parseCodeUnit(std::string_view prefix) {
    std::string_view rest = json.substr(position);
    if (!rest.starts_with(prefix) || rest.size() < prefix.size() + 4)
      return std::nullopt;
    const char *digits = rest.data() + prefix.size();
    uint32_t unit = 0;
    if (std::from_chars(digits, digits + 4, unit, 16).ptr != digits + 4)
      return std::nullopt;
    position += prefix.size() + 4;
    return unit;
  }

  static void appendUtf8(std::string &text, uint32_t point) {
    constexpr std::array<uint32_t, 4> leads = {0x00, 0xc0, 0xe0, 0xf0};
    size_t tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
    text += static_cast<char>(leads[tail] | point >> (6 * tail));
    while (tail-- > 0)
      text += static_cast<char>(0x80 | (point >> (6 * tail) & 0x3f));
  }

  std::string_view json;
  size_t position = 0;
};

/// Types that no model uses, such as F16, may stand in a file; their sizes go unchecked.
Status checkSize(const std::string &name, const StoredTensor &tensor) {
  for (berth_dtype dtype : {BERTH_F32, BERTH_F64, BERTH_I64, BERTH_I32, BERTH_I8, BERTH_BOOL}) {
    if (tensor.dtype != dtypeName(dtype))
      continue;
    bool isEmpty = std::count(tensor.shape.begin(), tensor.shape.end(), 0) > 0;
    uint64_t bytes = isEmpty ? 0 : elementBytes(dtype);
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
