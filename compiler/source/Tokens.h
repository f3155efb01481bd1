// Tokens: splits a model's text roughly as MLIR's lexer does, whose header is not installed.

#pragma once

#include "llvm/ADT/StringExtras.h"

namespace berth::source {

class Tokens {
public:
  explicit Tokens(llvm::StringRef text) : rest(text) {}

  /// A part of the text, which is empty at its end. A shape such as `8x4xf32` is one.
  llvm::StringRef take() {
    while ((rest = rest.ltrim()).starts_with("//"))
      rest = rest.drop_until([](char c) { return c == '\n' || c == '\r'; });
    if (rest.empty())
      return rest;
    auto isInWord = [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; };
    size_t length = rest.starts_with("->") ? 2 : 1;
    if (rest[0] == '"') {
      while (length < rest.size() && rest[length] != '"')
        length += rest[length] == '\\' ? 2 : 1;
      ++length;
    } else if (llvm::StringRef("#!%@^").contains(rest[0])) {
      length = rest.find_if_not([&](char c) { return isInWord(c) || c == '-'; }, 1);
    } else if (isInWord(rest[0])) {
      length = rest.find_if_not(isInWord);
    }
    llvm::StringRef token = rest.take_front(length);
    rest = rest.substr(length);
    return token;
  }

  llvm::StringRef peek() const { return Tokens(*this).take(); }

private:
  llvm::StringRef rest;
};

/// The names of attributes have dots too, but follow a brace or a comma.
inline bool isOpName(llvm::StringRef token, llvm::StringRef previous) {
  return token.starts_with("\"graph.") ||
         (llvm::isAlpha(token[0]) && token.contains('.') && previous != "{" && previous != ",");
}

} // namespace berth::source
