// Spells values as C++.

#include "compiler/emit/Literals.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/StringExtras.h"

#include <array>
#include <charconv>
#include <cmath>

namespace berth::emit {

std::string stringLiteral(llvm::StringRef bytes) {
  std::string text = "\"";
  for (unsigned char c : bytes) {
    // Octal escapes end after three digits; hexadecimal ones would swallow what follows.
    auto digit = [c](int shift) { return static_cast<char>('0' + (c >> shift & 7)); };
    if (llvm::isPrint(static_cast<char>(c)) && c != '"' && c != '\\' && c != '?')
      text += static_cast<char>(c);
    else
      text += {'\\', digit(6), digit(3), digit(0)};
  }
  return text + '"';
}

std::string doubleLiteral(double value) {
  if (std::isnan(value))
    return "std::numeric_limits<double>::quiet_NaN()";
  if (std::isinf(value))
    return std::string(value < 0 ? "-" : "") + "std::numeric_limits<double>::infinity()";
  std::array<char, 32> digits;
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string integerLiteral(int64_t value) {
  return value == INT64_MIN ? "INT64_MIN" : std::to_string(value);
}

std::string integerList(llvm::ArrayRef<int64_t> values) {
  return "{" + llvm::join(llvm::map_range(values, integerLiteral), ", ") + "}";
}

} // namespace berth::emit
