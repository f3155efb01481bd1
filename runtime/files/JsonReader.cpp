#include "runtime/files/JsonReader.h"

#include <algorithm>
#include <array>
#include <charconv>

namespace berth::runtime {
namespace {

constexpr std::string_view spaces = " \t\r\n";

void appendUtf8(std::string &text, uint32_t point) {
  constexpr std::array<uint32_t, 4> leads = {0x00, 0xc0, 0xe0, 0xf0};
  size_t tail = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000);
  text += static_cast<char>(leads[tail] | point >> (6 * tail));
  while (tail-- > 0)
    text += static_cast<char>(0x80 | (point >> (6 * tail) & 0x3f));
}

} // namespace

Status JsonReader::expected(const char *what) const {
  return Status::error(BERTH_FILE_ERROR, "expected %s at byte %zu of %s", what, position, subject);
}

void JsonReader::skipSpace() {
  position = std::min(json.find_first_not_of(spaces, position), json.size());
}

bool JsonReader::consume(std::string_view token) {
  skipSpace();
  if (!json.substr(position).starts_with(token))
    return false;
  position += token.size();
  return true;
}

Status JsonReader::expectEnd() {
  skipSpace();
  return position == json.size() ? Status()
                                 : expected(("the end of " + std::string(subject)).c_str());
}

Status JsonReader::parseSize(int64_t &size) {
  skipSpace();
  auto [end, error] = std::from_chars(json.data() + position, json.data() + json.size(), size);
  if (error != std::errc() || size < 0)
    return expected("a size from 0 to 2^63 - 1");
  position = static_cast<size_t>(end - json.data());
  return {};
}

Status JsonReader::parseSizes(std::vector<int64_t> &sizes) {
  sizes.clear();
  return parseArray([&] { return parseSize(sizes.emplace_back()); });
}

Status JsonReader::takeValue(std::string &text) {
  size_t start = position;
  BERTH_TRY(skipValue());
  text = json.substr(start, position - start);
  std::erase_if(text, [](char c) { return spaces.find(c) != std::string_view::npos; });
  return {};
}

Status JsonReader::skipValue() {
  std::string ignored;
  for (size_t depth = 0; position < json.size();) {
    char c = json[position];
    bool closes = c == '}' || c == ']';
    if (depth == 0 && (closes || c == ','))
      return {};
    if (c == '"') {
      BERTH_TRY(parseString(ignored));
      continue;
    }
    depth = depth + (c == '{' || c == '[') - closes;
    ++position;
  }
  return expected("the end of a value");
}

Status JsonReader::parseString(std::string &text) {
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

Status JsonReader::parseEscape(std::string &text) {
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

std::optional<uint32_t> JsonReader::parseCodeUnit(std::string_view prefix) {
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

} // namespace berth::runtime
