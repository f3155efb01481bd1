#include "compiler/source/Slips.h"

#include "compiler/Embedded.h"
#include "compiler/source/Tokens.h"
#include "dialects/Names.h"

#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/Regex.h"

#include <map>

using llvm::StringRef;

namespace berth::source {
namespace {

/// "matmul" and "graph.matmul %lhs, %rhs : lhs [, rhs]", for each op that a model may have.
std::map<std::string, StringRef> formsOfOps() {
  std::map<std::string, StringRef> forms;
  StringRef sections = StringRef(irReference().front().bytes).split("\n## ").second;
  for (StringRef row : llvm::split(sections, '\n'))
    if (StringRef form = row.split('`').second.split('`').first; row.starts_with("| `graph."))
      forms.emplace(form.split('.').second.split(' ').first, form);
  return forms;
}

/// What other libraries call an op, without underscores or a count of axes.
struct Synonyms {
  StringRef names;
  StringRef op;
  StringRef remark = {};
};

constexpr Synonyms synonyms[] = {
    {"conv", "convolution"},
    {"convtranspose deconv", "transposed_convolution"},
    {"avgpool", "average_pool"},
    {"adaptiveavgpool globalaveragepool reducemean", "mean"},
    {"dot dotgeneral mm bmm gemm einsum", "matmul"},
    {"linear dense addmm", "matmul", "a bias is a graph.add"},
    {"layernorm batchnorm groupnorm instancenorm", "normalize",
     "scale and shift are a graph.mul and a graph.add"},
    {"rmsnorm", "rms_normalize", "the scale is a graph.mul"},
    {"sdpa scaleddotproductattention flashattention", "attention"},
    {"crossentropyloss nllloss", "cross_entropy"},
    {"mse mseloss", "mean", "take it of the square of a graph.sub"},
    {"view flatten squeeze unsqueeze expanddims", "reshape"},
    {"permute", "transpose"},
    {"expand broadcastto broadcastindim", "broadcast"},
    {"cat concatenate stack", "concat"},
    {"narrow split chunk", "slice"},
    {"flip", "reverse"},
    {"where maskedfill", "select"},
    {"to convert astype", "cast"},
    {"arange range", "iota"},
    {"const zeros ones full", "constant"},
    {"rand", "random"},
    {"addf addi plus", "add"},
    {"subf subi subtract", "sub"},
    {"mulf muli multiply square", "mul"},
    {"divf divsi divide", "div"},
    {"clamp clip", "maximum", "an upper bound is a graph.minimum"},
    {"eq ne lt le gt ge equal less greater cmp cmpf cmpi", "compare"},
    {"reducesum", "sum"},
    {"reducemax amax", "max"},
    {"reducemin amin", "min"},
    {"var", "variance"},
    {"prod", "product"},
    {"swish", "silu"},
    {"logistic", "sigmoid"},
    {"stopgradient", "detach"},
    {"param weight", "parameter"},
    {"load get", "read"},
};

std::string plainName(StringRef name) {
  std::string plain = name.lower();
  llvm::erase(plain, '_');
  return llvm::Regex("[123]d$").sub("", plain);
}

/// What the parser has taken when it fails, and what it then meets.
struct Surroundings {
  StringRef op; ///< The latest name of one.
  StringRef previous;
  StringRef token;
  StringRef next;
  /// The word before the innermost `<` that is open, such as "tensor".
  StringRef inside;
};

Surroundings surroundingsOf(StringRef text, const char *place) {
  Surroundings found;
  llvm::SmallVector<StringRef> open;
  Tokens tokens(text);
  while (!(found.token = tokens.take()).empty() && found.token.end() <= place) {
    if (isOpName(found.token, found.previous) || found.token == "return" || found.token == "call")
      found.op = found.token;
    if (found.token == "<")
      open.push_back(found.previous);
    else if (found.token == ">" && !open.empty())
      open.pop_back();
    found.previous = found.token;
  }
  found.next = tokens.take();
  found.inside = open.empty() ? "" : open.back();
  return found;
}

bool matches(StringRef token, StringRef pattern) {
  return llvm::Regex(("^(" + pattern + ")$").str()).match(token);
}

std::string mendNumber(const Surroundings &at, StringRef error) {
  if (matches(at.token, "[0-9]+[eE][0-9]*")) {
    StringRef digits = at.token.take_while(llvm::isDigit);
    // The sign of an exponent starts another token.
    StringRef exponent = StringRef(digits.end()).take_while([](char c) {
      return llvm::isDigit(c) || StringRef("eE+-").contains(c);
    });
    return ("a float needs a point before its exponent: write " + digits + ".0" + exponent).str();
  }
  if (matches(at.token, "\\.[0-9]+"))
    return ("a float starts with a digit: write 0" + at.token).str();
  if (matches((at.token == "-" ? at.next : at.token).lower(), "inf|nan"))
    return "write the bits: in f32, infinity is 0x7F800000, its negative 0xFF800000, and NaN "
           "0x7FC00000";
  if (error.contains("floating") && at.next == "," && at.inside.empty())
    return "a float has a point, and no comma";
  return "";
}

std::string mendLexing(const Surroundings &at) {
  if (at.token == "#" || (at.token == "/" && at.next == "*"))
    return "a comment starts with //";
  if (at.token == ";")
    return "nothing ends a line: remove the semicolon";
  if (at.token == "'")
    return "a string stands in double quotes";
  if (!at.token.empty() && !llvm::isASCII(at.token))
    return "this character is not ASCII; if it is a quote, a dash, a times sign or a space from a "
           "document, type the plain one";
  return "";
}

/// For a word that stands where the name of an op should.
std::string mendWord(const Surroundings &at) {
  if (at.token == "func" || at.token == "def")
    return "a function starts with func.func";
  if (at.token == "graph.return")
    return "write return";
  if (at.next == "=" && at.token.starts_with("graph."))
    return "a function's attributes follow the word 'attributes'";
  if (at.next == "=")
    return ("the name of a value starts with a percent sign: write %" + at.token).str();
  // In the generic form, the error follows the name.
  return mendOpName((at.token == "(" ? at.previous : at.token).trim('"'));
}

std::string mendAroundOps(const Surroundings &at, StringRef error) {
  bool isState = at.op == "graph.parameter" || at.op == "graph.buffer";
  if (at.inside == "tensor")
    return "a type reads tensor<8x64xf32>, with elements of bf16, f16, f32, f64, i64, i32, i8, ui8 "
           "or i1; "
           "one whose sizes vary reads !bounded.tensor<batch[8] x 64 x f32>";
  if (error.starts_with("@ identifier") ||
      (at.previous.starts_with("@") && at.previous.contains('-')))
    return R"(a name that is no identifier stands in quotes, as in @"0.weight")";
  if (isState && (at.inside.starts_with("#graph.") || error.contains("unknown attribute") ||
                  error.contains("not valid for specified type")))
    return "an initializer reads dense<0.0>, #graph.normal<0.02> or #graph.uniform<-1.0, 1.0>";
  if (at.op == "graph.constant")
    return "a constant reads graph.constant dense<0.5> : tensor<f32>";
  if (error.contains("expected SSA operand") && !at.token.empty() && llvm::isDigit(at.token[0]))
    return "an operand is a value, so give the number a graph.constant of its own";
  if (error.contains("expects different type") && error.contains(") -> "))
    return "after the colon come only the operands' types, without parentheses or an arrow";
  if (at.token.empty() && error.contains("expected operation name"))
    return "the file ends here; a closing brace is missing";
  if (at.op == "return" && error.contains("expected ':'"))
    return "write the types too, as in return %loss : tensor<f32>";
  if (at.op.ends_with("call") && error.contains("expected"))
    return "a call reads call @f(%x) : (tensor<8xf32>) -> tensor<8xf32>";
  return "";
}

std::string showForm(const Surroundings &at, StringRef error) {
  std::map<std::string, StringRef> forms = formsOfOps();
  StringRef op = at.op;
  if (!op.consume_front("graph.") || !forms.contains(op.str()) || !at.inside.empty() ||
      !(error.contains("expected") || error.contains("custom op")))
    return "";
  StringRef form = forms.at(op.str());
  return llvm::formatv("{0}the form is {1}{2}", at.token == "->" ? "there is no arrow; " : "", form,
                       matches(form, ".* : [a-z].*") ? ", with those values' types after the colon"
                                                     : "");
}

} // namespace

std::string mendOpName(StringRef name) {
  std::map<std::string, StringRef> forms = formsOfOps();
  std::string plain = plainName(name.substr(name.rfind('.') + 1));
  auto propose = [&](StringRef op, StringRef remark = {}) {
    return ("write " + forms.at(op.str()) + (remark.empty() ? "" : "; ") + remark).str();
  };
  std::vector<std::string> known;
  for (const auto &[op, form] : forms)
    if (plainName(known.emplace_back(op)) == plain)
      return propose(op);
  for (const Synonyms &each : synonyms)
    if (llvm::is_contained(llvm::split(each.names, ' '), plain))
      return propose(each.op, each.remark);
  if (std::optional<StringRef> nearest = nearestWord(plain, known))
    return ("did you mean " + forms.at(nearest->str()) + "?").str();
  return "a model has only the ops of the graph dialect, which docs/reference/ir.md lists";
}

std::string mendSlip(StringRef text, const char *place, StringRef error) {
  if (!place)
    return "";
  Surroundings at = surroundingsOf(text, place);
  if (error.contains("is unknown") || error.contains("not found for custom op") ||
      error.contains("unregistered"))
    return mendWord(at);
  // An error about a whole op lies at its name.
  if (error.starts_with(("custom op '" + at.token + "'").str()))
    at.op = at.token;
  for (const std::string &mend : {mendNumber(at, error), mendLexing(at), mendAroundOps(at, error)})
    if (!mend.empty())
      return mend;
  return showForm(at, error);
}

} // namespace berth::source
