// A program whose tables and kernels are written by hand, and a fixture that runs it.
//
//   train:   checks that index is in [0, 4); loss = w * table[index]; w -= lr * table[index]
//   forward: block = table[index]
//   backward: w.grad += block

#pragma once

#include "runtime/berth.h"

#include <gmock/gmock.h>

#include <array>
#include <filesystem>
#include <memory>

namespace berth::testing {

const berth_program *testProgram();

using Table = std::array<float, 4>;
/// Of "noise", which spans several of the chunks in which checkpoints are copied.
inline constexpr size_t noiseCount = 600'000;

MATCHER_P2(failsWith, code, text, "") {
  *result_listener << "with the message: " << berth_last_error();
  return arg == code && std::string_view(berth_last_error()).find(text) != std::string_view::npos;
}

class Instance {
public:
  explicit Instance(berth_options options = berth_default_options(),
                    const berth_program *program = testProgram());
  operator berth_model *() const { return model.get(); }

  template <typename T>
  void write(const char *name, const T &value) const {
    EXPECT_EQ(berth_model_write(*this, name, &value, sizeof value), BERTH_OK) << berth_last_error();
  }

  template <typename T>
  T read(const char *name) const {
    T value = {};
    EXPECT_EQ(berth_model_read(*this, name, &value, sizeof value), BERTH_OK) << berth_last_error();
    return value;
  }

  std::vector<float> noise() const;

private:
  std::unique_ptr<berth_model, decltype(&berth_model_destroy)> model = {nullptr,
                                                                        berth_model_destroy};
};

/// A test with a folder of its own.
class FileTest : public ::testing::Test {
protected:
  FileTest();
  ~FileTest() override;

  /// Writes `path` as a safetensors file with this header and data.
  void store(std::string_view json, std::string_view data) const;

  std::filesystem::path folder;
  std::filesystem::path path;
};

} // namespace berth::testing
