// MLIR's parser and printer recurse once for each bracket, and an alias that names two others
// doubles what they walk. So one pass over the tokens measures the text before the parser sees it.
// It also finds what the parser would take cubic time over, or drop in silence: long numbers, and
// properties that an op does not have.

#include "compiler/source/ModelText.h"

#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/source/TextFile.h"
#include "dialects/graph/GraphOps.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace berth::source {
namespace {

constexpr int64_t maxOps = 1'000'000;
constexpr int64_t maxNesting = 256;
constexpr int64_t maxAliasesInOne = 4096;
constexpr size_t maxIntegerDigits = 64;
/// Enough to write any f64 exactly.
constexpr size_t maxFloatDigits = 1100;

class LimitScanner {
public:
  LimitScanner(StringRef text, MLIRContext &context) : rest(text), context(context) {}

  /// Why the text is refused, or nothing. `place` is then the token that passed a limit.
  std::optional<std::string> run() {
    for (StringRef previous; takeToken(); previous = token)
      if (std::optional<std::string> fault = consider(previous))
        return fault;
    return std::nullopt;
  }

  SMLoc place() const { return SMLoc::getFromPointer(token.begin()); }

private:
  /// What an alias stands for, once all those in it are spelt out.
  struct Expansion {
    int64_t nesting = 0;
    int64_t aliases = 1;
  };

  bool takeToken() {
    while ((rest = rest.ltrim()).starts_with("//"))
      rest = rest.drop_until([](char c) { return c == '\n' || c == '\r'; });
    if (rest.empty())
      return false;
    auto isInWord = [](char c) { return llvm::isAlnum(c) || c == '_' || c == '.' || c == '$'; };
    size_t length = rest.starts_with("->") ? 2 : 1;
    if (rest[0] == '"') {
      while (length < rest.size() && rest[length] != '"')
        length += rest[length] == '\\' ? 2 : 1;
      ++length;
    } else if (StringRef("#!%@^").contains(rest[0])) {
      length = rest.find_if_not([&](char c) { return isInWord(c) || c == '-'; }, 1);
    } else if (isInWord(rest[0])) {
      length = rest.find_if_not(isInWord);
    }
    token = rest.take_front(length);
    rest = rest.substr(length);
    return true;
  }

  /// The names of attributes have dots too, but follow a brace or a comma.
  bool isOpName(StringRef previous) const {
    return token.starts_with("\"graph.") ||
           (llvm::isAlpha(token[0]) && token.contains('.') && previous != "{" && previous != ",");
  }

  /// A shape is one token, with an `x` between its numbers.
  bool isTooLongANumber() const {
    if (!llvm::isDigit(token[0]))
      return false;
    size_t maximum =
        token.contains('.') && !token.contains('x') ? maxFloatDigits : maxIntegerDigits;
    return llvm::any_of(llvm::split(token, 'x'),
                        [&](StringRef part) { return part.size() > maximum; });
  }

  /// In the generic form, they follow the op's name and operands as `<{name = value, ...}>`.
  std::optional<std::string> checkProperty(StringRef previous) {
    if (token[0] == '"' && rest.ltrim().starts_with("("))
      generic = RegisteredOperationName::lookup(token.trim('"'), &context);
    if (token == "{" && previous == "<")
      propertiesAt = nesting + 1;
    else if (nesting < propertiesAt)
      propertiesAt = 0;
    StringRef name = token.trim('"');
    if (!generic || !propertiesAt || nesting != propertiesAt || token == "}" ||
        (previous != "{" && previous != ",") ||
        llvm::is_contained(generic->getAttributeNames(), name))
      return std::nullopt;
    return llvm::formatv("{0} has no attribute '{1}'", generic->getStringRef(),
                         name.take_front(80));
  }

  std::optional<std::string> consider(StringRef previous) {
    if (isTooLongANumber())
      return "the number has more digits than any type holds";
    if (std::optional<std::string> fault = checkProperty(previous))
      return fault;
    if (token == "affine_map" || token == "affine_set")
      return "a model cannot hold an " + token.str();
    if (isOpName(previous)) {
      defining = nullptr;
      if (++ops > maxOps)
        return llvm::formatv("the model has more than the limit of {0:n} ops", maxOps);
    }
    nesting += StringRef("([{<").contains(token[0]);
    nesting -= nesting > 0 && StringRef(")]}>").contains(token[0]);

    Expansion named = {.aliases = 0};
    if (token[0] == '#' || token[0] == '!') {
      if (auto known = aliases.find(token); known != aliases.end())
        named = known->second;
      else if (nesting == 0)
        defining = &aliases[token];
    }
    if (nesting + named.nesting > maxNesting)
      return llvm::formatv("brackets nest deeper than the limit of {0}", maxNesting);
    if (!defining)
      return std::nullopt;
    defining->nesting = std::max(defining->nesting, nesting + named.nesting);
    defining->aliases += named.aliases;
    if (defining->aliases > maxAliasesInOne)
      return llvm::formatv("an alias stands for more than the limit of {0:n} others",
                           maxAliasesInOne);
    return std::nullopt;
  }

  StringRef rest;
  StringRef token;
  MLIRContext &context;
  std::optional<RegisteredOperationName> generic;
  int64_t propertiesAt = 0; ///< Their nesting; 0 outside them.
  int64_t ops = 0;
  int64_t nesting = 0;
  llvm::StringMap<Expansion> aliases;
  Expansion *defining = nullptr;
};

/// Their verifiers trust the passes that build them.
LogicalResult refuseInternalOps(ModuleOp model) {
  WalkResult walked = model.walk([](Operation *op) -> WalkResult {
    if (isa<ModuleOp>(op) || isa<func::FuncDialect>(op->getDialect()) ||
        (isa<graph::GraphDialect>(op->getDialect()) && !op->hasTrait<graph::Internal>()))
      return success();
    return emitError(op->getLoc()) << op->getName() << " may not appear in a model";
  });
  return failure(walked.wasInterrupted());
}

} // namespace

llvm::raw_ostream &fileError(StringRef path) {
  Progress::clear();
  return llvm::WithColor::error(llvm::errs(), path);
}

llvm::Expected<ModelText> readModel(StringRef path) {
  llvm::Expected<std::string> text = readTextFile(path);
  if (text)
    return ModelText{path.str(), std::move(*text)};
  fileError(path) << "cannot read the model: " << llvm::toString(text.takeError()) << "\n";
  return diagnosed();
}

OwningOpRef<ModuleOp> parseModel(llvm::SourceMgr &sources, MLIRContext &context) {
  const llvm::MemoryBuffer &file = *sources.getMemoryBuffer(sources.getMainFileID());
  LimitScanner scanner(file.getBuffer(), context);
  if (std::optional<std::string> fault = scanner.run()) {
    // Without the line itself, which may be megabytes long.
    auto [line, column] = sources.getLineAndColumn(scanner.place());
    std::string place = llvm::formatv("{0}:{1}:{2}", file.getBufferIdentifier(), line, column);
    fileError(place) << *fault << "\n";
    return nullptr;
  }
  auto model = parseSourceFile<ModuleOp>(sources, {&context, /*verifyAfterParse=*/false});
  if (!model || failed(refuseInternalOps(*model)) || failed(verify(*model)))
    return nullptr;
  return model;
}

} // namespace berth::source
