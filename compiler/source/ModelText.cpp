// MLIR's parser and printer recurse once for each bracket, and an alias that names two others
// doubles what they walk. So one pass over the tokens measures the text before the parser sees it.
// It also finds what the parser would take cubic time over, or drop in silence: long numbers, and
// properties that an op does not have.

#include "compiler/source/ModelText.h"

#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/source/Bytecode.h"
#include "compiler/source/Formats.h"
#include "compiler/source/Slips.h"
#include "compiler/source/TextFile.h"
#include "compiler/source/Tokens.h"
#include "dialects/graph/Entry.h"
#include "dialects/graph/GraphOps.h"

#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

namespace berth::source {
namespace {

constexpr int64_t maxNesting = 256;
constexpr int64_t maxAliasesInOne = 4096;
constexpr size_t maxIntegerDigits = 64;
/// Enough to write any f64 exactly.
constexpr size_t maxFloatDigits = 1100;

class LimitScanner {
public:
  LimitScanner(StringRef text, MLIRContext &context) : tokens(text), context(context) {}

  /// Why the text is refused, or nothing. `place` is then the token that passed a limit.
  std::optional<std::string> run() {
    for (StringRef previous; !(token = tokens.take()).empty(); previous = token)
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
    if (token[0] == '"' && tokens.peek() == "(")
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
    if (isOpName(token, previous)) {
      defining = nullptr;
      if (++ops > graph::maxOps)
        return llvm::formatv("the model has more than the limit of {0:n} ops", graph::maxOps);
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

  Tokens tokens;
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
        (isa<graph::GraphDialect>(op->getDialect()) && op->isRegistered() &&
         !op->hasTrait<graph::Internal>()))
      return success();
    InFlightDiagnostic error = emitError(op->getLoc())
                               << op->getName() << " may not appear in a model";
    if (!op->hasTrait<graph::Internal>())
      error.attachNote() << mendOpName(op->getName().getStringRef());
    return error;
  });
  return failure(walked.wasInterrupted());
}

llvm::Error refuseOtherFormat(const std::optional<Format> &format) {
  if (!format || format->kind == Format::Mlir)
    return llvm::Error::success();
  return makeError("it is {0}; {1}", format->what, format->advice);
}

llvm::Expected<std::string> readText(StringRef path) {
  // By its ends first, since another format's file may be larger than the limit.
  BERTH_CHECK(refuseOtherFormat(identifyFile(path)));
  std::string bytes;
  BERTH_CHECK(readBytes(path).moveInto(bytes));
  BERTH_CHECK(refuseOtherFormat(identify(path, bytes, bytes)));
  if (!isBytecode(bytes))
    return asText(std::move(bytes));
  BERTH_CHECK(textOfBytecode(bytes).moveInto(bytes));
  BERTH_CHECK(refuseOtherFormat(identify(path, bytes, bytes)));
  return bytes;
}

/// Adds to the parser's first error how to mend it.
OwningOpRef<ModuleOp> parseWithMends(llvm::SourceMgr &sources, MLIRContext &context) {
  bool isFirst = true;
  ScopedDiagnosticHandler mender(&context, [&](Diagnostic &error) {
    auto line = dyn_cast<FileLineColLoc>(error.getLocation());
    if (!line || !std::exchange(isFirst, false))
      return failure();
    unsigned file = sources.getMainFileID();
    SMLoc place = sources.FindLocForLineAndColumn(file, line.getLine(), line.getColumn());
    std::string mend =
        mendSlip(sources.getMemoryBuffer(file)->getBuffer(), place.getPointer(), error.str());
    if (!mend.empty())
      error.attachNote() << mend;
    return failure();
  });
  return parseSourceFile<ModuleOp>(sources, {&context, /*verifyAfterParse=*/false});
}

} // namespace

llvm::raw_ostream &fileError(StringRef path) {
  Progress::clear();
  return llvm::WithColor::error(llvm::errs(), path);
}

llvm::Expected<ModelText> readModel(StringRef path) {
  llvm::Expected<std::string> text = readText(path);
  StringRef name = path == standardInput ? "<stdin>" : path;
  if (text)
    return ModelText{name.str(), std::move(*text)};
  fileError(name) << "cannot read the model: " << llvm::toString(text.takeError()) << "\n";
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
  OwningOpRef<ModuleOp> model = parseWithMends(sources, context);
  if (!model || failed(refuseInternalOps(*model)) || failed(verify(*model)))
    return nullptr;
  return model;
}

} // namespace berth::source
