#include "runtime/files/Safetensors.h"

#include "test/unit/runtime/TestProgram.h"

#include <fstream>

using berth::runtime::SafetensorsHeader;
using berth::runtime::SafetensorsReader;
using testing::HasSubstr;

namespace berth::testing {
namespace {

class Safetensors : public FileTest {
protected:
  std::string problem() const { return SafetensorsReader().open(path.c_str()).message(); }
};

TEST_F(Safetensors, ReadsPartOfATensorBesideOnesOfUnknownType) {
  store(R"({"b": {"shape": [4], "data_offsets": [2, 6], "dtype": "I8"}, "__metadata__": null,
            "a": {"dtype": "BF16", "shape": [], "data_offsets": [0, 2]},
            "none": {"dtype": "F32", "shape": [0, 3], "data_offsets": [2, 2]}}  )",
        "..wxyz");
  SafetensorsReader file;
  ASSERT_TRUE(file.open(path.c_str()).ok());
  std::string part(2, '\0');
  ASSERT_TRUE(file.read(*file.find("b"), 1, part.data(), part.size()).ok());
  EXPECT_EQ(part, "xy");
  EXPECT_EQ(file.find("c"), nullptr);
}

TEST_F(Safetensors, DecodesEscapes) {
  store(R"({"__metadata__": {"k": "\"\\\n\u00e9\ud83d\ude00"}})", "");
  SafetensorsReader file;
  ASSERT_TRUE(file.open(path.c_str()).ok());
  EXPECT_EQ(file.header().metadata.at("k"), "\"\\\n\xc3\xa9\xf0\x9f\x98\x80");
}

TEST_F(Safetensors, ReadsBackAnyNameAndOffsetsPast4GiB) {
  constexpr int64_t count = int64_t{5} << 30;
  std::string name = "a\"b\\c\n\xc3\xa9";
  SafetensorsHeader header;
  header.tensors[name] = {.dtype = "F32", .shape = {count}, .begin = 0, .end = 4 * count};
  std::string json = header.print();
  EXPECT_EQ(json.size() % 8, 0);
  SafetensorsHeader parsed;
  ASSERT_TRUE(parsed.parse(json, 4 * count).ok());
  EXPECT_EQ(parsed.tensors.at(name).end, 4 * count);
}

TEST_F(Safetensors, SaysWhatIsWrongWithAHeader) {
  auto tensor = [](const char *name, const char *shape, const char *offsets) {
    return std::string("\"") + name + R"(": {"dtype": "I32", "shape": [)" + shape +
           R"(], "data_offsets": [)" + offsets + "]}";
  };
  std::pair<std::string, const char *> cases[] = {
      {tensor("a", "3", "0, 8"), "'a' is I32[3], but is given 8 bytes"},
      {tensor("a", "4611686018427387906", "0, 8"), "but is given 8 bytes"},
      {tensor("a", "-2", "0, 8"), "a size from 0"},
      {tensor("a", "2", "8, 0"), "two ascending data_offsets"},
      {tensor("a", "3", "0, 12"), "it is truncated"},
      {tensor("a", "1", "0, 4"), "4 bytes follow its last tensor"},
      {tensor("a", "1", "4, 8"), "'a' starts at offset 4"},
      {tensor("a", "2", "0, 8") + "," + tensor("b", "1", "4, 8"), "'b' starts at offset 4"},
      {tensor("a", "1", "0, 4") + "," + tensor("a", "1", "4, 8"), "two tensors named 'a'"},
      {tensor("a", "2", "0, 8") + ",", "a string"},
      {tensor("\\ud83d", "2", "0, 8"), "surrogate"},
  };
  for (const auto &[json, message] : cases) {
    store("{" + json + "}", "12345678");
    EXPECT_THAT(problem(), HasSubstr(message)) << json;
  }
}

TEST_F(Safetensors, RefusesEveryTruncation) {
  std::string json = R"({"a\u00e9": {"dtype": "I8", "shape": [4], "data_offsets": [0, 4]}})";
  store(json, "wxyz");
  ASSERT_EQ(problem(), "");
  for (size_t bytes = std::filesystem::file_size(path); bytes-- > 0;) {
    std::filesystem::resize_file(path, bytes);
    EXPECT_THAT(problem(), HasSubstr("is not a valid safetensors file")) << bytes;
  }
  for (size_t bytes = 0; bytes < json.size(); ++bytes)
    EXPECT_FALSE(SafetensorsHeader().parse(json.substr(0, bytes), 4).ok()) << bytes;
}

TEST_F(Safetensors, RefusesOtherFiles) {
  EXPECT_THAT(problem(), HasSubstr("No such file"));
  std::ofstream(path) << "version 1 of some text";
  EXPECT_THAT(problem(), HasSubstr("does not start with the length of a header"));
  path = folder;
  EXPECT_THAT(problem(), HasSubstr("not a regular file"));
}

} // namespace
} // namespace berth::testing
