// A file that opens has all its tensors within it, and a header that prints and parses back. The
// same bytes are also tried as an index of shards, whose reader skips values of any form.

#include "runtime/files/Safetensors.h"
#include "runtime/files/JsonReader.h"
#include "test/fuzz/Input.h"

using namespace berth::fuzz;
using namespace berth::runtime;

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  JsonReader index({reinterpret_cast<const char *>(data), size}, "the index");
  static_cast<void>(index.parseObject([&](const std::string &) { return index.skipValue(); }));

  SafetensorsReader file;
  if (!file.open(asFile(data, size).c_str()).ok())
    return 0;
  uint64_t dataBytes = 0;
  for (const auto &[name, tensor] : file.header().tensors) {
    std::string bytes(tensor.end - tensor.begin, '\0');
    require(file.read(tensor, 0, bytes.data(), bytes.size()).ok());
    dataBytes += bytes.size();
  }
  SafetensorsHeader again;
  require(again.parse(file.header().print(), dataBytes).ok());
  require(again.print() == file.header().print());
  return 0;
}
