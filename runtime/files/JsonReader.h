// JsonReader: reads JSON whose structure the caller knows, and builds no tree.

#pragma once

#include "runtime/abi/Status.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace berth::runtime {

class JsonReader {
public:
  /// `subject` names the text in errors: "the header".
  JsonReader(std::string_view json, const char *subject) : json(json), subject(subject) {}

  /// Calls `parseValue(key)` before each value, which it must consume.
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

  /// Calls `parseElement()` before each element, which it must consume.
  template <typename ParseElement>
  Status parseArray(ParseElement parseElement) {
    if (!consume("["))
      return expected("'['");
    if (consume("]"))
      return {};
    do {
      BERTH_TRY(parseElement());
    } while (consume(","));
    return consume("]") ? Status() : expected("',' or ']'");
  }

  Status parseString(std::string &text);
  Status parseSize(int64_t &size);
  Status parseSizes(std::vector<int64_t> &sizes);
  /// Passes over a value within an object, checking only that its strings and brackets end.
  Status skipValue();
  /// Likewise, and gives its text without any spaces.
  Status takeValue(std::string &text);
  bool consume(std::string_view token);
  Status expectEnd();
  Status expected(const char *what) const;

private:
  void skipSpace();
  Status parseEscape(std::string &text);
  std::optional<uint32_t> parseCodeUnit(std::string_view prefix);

  std::string_view json;
  const char *subject;
  size_t position = 0;
};

} // namespace berth::runtime
