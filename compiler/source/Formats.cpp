#include "compiler/source/Formats.h"

#include "compiler/source/Bytecode.h"
#include "compiler/source/TextFile.h"

#include "llvm/Support/MemoryBuffer.h"

namespace fs = llvm::sys::fs;
using llvm::StringRef;
using namespace std::string_view_literals;

namespace berth::source {
namespace {

constexpr uint64_t endBytes = 64 << 10;

constexpr Format other(StringRef what, StringRef advice) { return {Format::Other, what, advice}; }

constexpr StringRef toImport = "turn it into a model with 'berth import FILE -o DIR'";
constexpr StringRef fromPyTorch = "load it in PyTorch, and call berth.export";
constexpr StringRef toOnnx = "convert it to ONNX with tf2onnx, and give that to 'berth import'";
constexpr StringRef fromFramework =
    "export the model from its framework as ONNX or .pt2, and give that to 'berth import'";
constexpr StringRef hasNoGraph = "it has no graph, so build the model in PyTorch and call "
                                 "berth.export, or give its ONNX file to 'berth import'";

constexpr Format pickle = other("a pickle, such as torch.save writes", fromPyTorch);
constexpr Format program = {Format::Importable, "a .pt2 file of torch.export", toImport};
constexpr Format savedModel = other("a TensorFlow SavedModel", toOnnx);
constexpr Format stableHlo = other("StableHLO", fromFramework);
constexpr Format berths = {Format::Mlir, "a model in Berth's own IR",
                           "give it to 'berth plan' or 'berth train' as it is"};

/// In each table, the first that is found decides.
struct Sign {
  std::string_view text;
  Format format;
  size_t offset = 0;
};

constexpr Sign magicNumbers[] = {
    {"\0\0\0\0{"sv, {Format::Safetensors, "a safetensors file", hasNoGraph}, 4},
    {"TFL3", other("a TensorFlow Lite model", toOnnx), 4},
    {"ORTM",
     other("in ONNX Runtime's own format", "give 'berth import' the .onnx file that it came from"),
     4},
    {"ET12", other("an ExecuTorch program", fromFramework), 4},
    {"GGUF", other("a GGUF file", hasNoGraph)},
    {"\x89HDF", other("an HDF5 file, such as Keras writes", toOnnx)},
    {"\x93NUMPY", other("a NumPy array", hasNoGraph)},
    {"PAR1", other("a Parquet table", hasNoGraph)},
    {"\x1f\x8b", {Format::Wrapped, "compressed with gzip", "unpack it first"}},
    {"\x80", pickle},
    {"\x08", {Format::Importable, "an ONNX model", toImport}},
    {"version https://git-lfs",
     {Format::Wrapped, "a pointer of Git LFS", "fetch the file with 'git lfs pull'"}},
    {"HloModule", other("XLA's HLO", fromFramework)},
};

/// The names in an archive or a folder.
constexpr Sign members[] = {
    {"archive_format", program},
    {"serialized_exported_program.json", program},
    {"constants.pkl",
     other("a TorchScript archive",
           "export its model with torch.export or torch.onnx.export, for 'berth import'")},
    {"data.pkl", pickle},
    {"model.weights.h5", other("a Keras model", toOnnx)},
    {"saved_model.pb", savedModel},
    {"adapter_config.json", other("an adapter of PEFT", hasNoGraph)},
    {"config.json",
     other("a folder from Hugging Face",
           "give its .onnx file to 'berth import', or load it in PyTorch and call berth.export")},
    {".npy", other("an archive of NumPy arrays", hasNoGraph)},
};

constexpr Sign nameEnds[] = {
    {".py",
     other("Python source", "have it call berth.export, and give the folder that it writes")},
    {".csv", other("a CSV table", hasNoGraph)},
    {".jsonl", other("JSON Lines", hasNoGraph)},
};

constexpr Sign dialects[] = {
    {"graph.", berths},
    {"stablehlo.", stableHlo},
    {"vhlo.", stableHlo},
    {"mhlo.", stableHlo},
    {"tosa.", other("MLIR of the dialect tosa", fromFramework)},
    {"torch.", other("MLIR of torch-mlir", fromPyTorch)},
    {"onnx.", other("MLIR of onnx-mlir", "give 'berth import' the .onnx file that it came from")},
    {"linalg.", other("MLIR of the dialect linalg", fromFramework)},
};

template <typename Test>
std::optional<Format> firstOf(llvm::ArrayRef<Sign> signs, Test isFound) {
  const Sign *found = llvm::find_if(signs, isFound);
  return found == signs.end() ? std::nullopt : std::optional(found->format);
}

std::optional<Format> identifyMlir(StringRef head) {
  if (isBytecode(head)) // It starts with the name of what wrote it.
    return head.take_front(32).contains("StableHLO")
               ? stableHlo
               : Format{Format::Mlir, "MLIR's bytecode", berths.advice};
  if (!head.contains("func.func") && !head.contains("graph.parameter"))
    return std::nullopt;
  return firstOf(dialects, [&](const Sign &sign) { return head.contains(sign.text); });
}

std::string readPart(StringRef path, uint64_t offset, uint64_t bytes) {
  auto part = llvm::MemoryBuffer::getFileSlice(path, bytes, offset);
  return part ? (*part)->getBuffer().str() : "";
}

} // namespace

std::optional<Format> identify(StringRef path, StringRef head, StringRef tail) {
  if (head.starts_with("PK\3\4")) {
    auto isMember = [&](const Sign &x) { return head.contains(x.text) || tail.contains(x.text); };
    return firstOf(members, isMember)
        .value_or(Format{Format::Wrapped, "a zip archive", "unpack it first"});
  }
  // Its first bytes are those of ONNX.
  if (path.ends_with("saved_model.pb"))
    return savedModel;
  auto startsSo = [&](const Sign &sign) { return head.substr(sign.offset).starts_with(sign.text); };
  if (std::optional<Format> found = firstOf(magicNumbers, startsSo))
    return found;
  if (std::optional<Format> found = identifyMlir(head))
    return found;
  return firstOf(nameEnds, [&](const Sign &sign) { return path.ends_with(sign.text); });
}

std::optional<Format> identifyFile(StringRef path) {
  fs::file_status status;
  if (path == standardInput || fs::status(path, status))
    return std::nullopt;
  if (fs::exists(path + "/" + exportedModel))
    return berths;
  if (fs::is_directory(status))
    return firstOf(members, [&](const Sign &sign) { return fs::exists(path + "/" + sign.text); })
        .value_or(other("a folder without a model", "name the model's file"));
  if (!fs::is_regular_file(status))
    return std::nullopt;
  uint64_t bytes = std::min(status.getSize(), endBytes);
  return identify(path, readPart(path, 0, bytes), readPart(path, status.getSize() - bytes, bytes));
}

} // namespace berth::source
