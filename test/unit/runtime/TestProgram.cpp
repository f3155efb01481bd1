#include "test/unit/runtime/TestProgram.h"

#include "runtime/abi/Program.h"
#include "runtime/cpu/Device.h"

#include <fstream>

using namespace berth::runtime;

namespace berth::testing {
namespace {

template <typename T>
T &at(void *address, int64_t index = 0) {
  return static_cast<T *>(address)[index];
}

void check(Device &device, void *const *arguments) {
  if (int64_t index = at<int64_t>(arguments[0]); index < 0 || index >= 4)
    static_cast<cpu::Device &>(device).reject({.value = index, .lower = 0, .upper = 4});
}

void lookUp(Device &, void *const *arguments) {
  at<float>(arguments[2]) = at<float>(arguments[0], at<int64_t>(arguments[1]));
}

void update(Device &, void *const *arguments) {
  float row = at<float>(arguments[0]);
  at<float>(arguments[3]) = at<float>(arguments[2]) * row;
  at<float>(arguments[2]) -= static_cast<float>(at<double>(arguments[1])) * row;
}

void accumulate(Device &, void *const *arguments) {
  at<float>(arguments[1]) += at<float>(arguments[0]);
}

enum : uint8_t { Weights, W, Noise, Lr, Index, Loss, Block, Gradient, Two, Random };

constexpr int64_t four[] = {4};
constexpr int64_t one[] = {1};
constexpr int64_t two[] = {2};
constexpr int64_t many[] = {noiseCount};
constexpr const char *tied[] = {"head"};
constexpr Initializer zeros = {Initializer::Repeat, "\0\0\0\0\0\0\0\0"};

constexpr Binding bindings[] = {
    {{"table", BERTH_ROLE_FROZEN, BERTH_F32, 1, four, 16, 1, tied, 0, nullptr, nullptr, -1, {}, {}},
     {}},
    {{"w", BERTH_ROLE_TRAINABLE, BERTH_F32, 0, {}, 4, 0, {}, 1, nullptr, nullptr, 0, {}, {}},
     {Initializer::Repeat, "\0\0\x80\x3f"}}, // 1
    {{"noise",
      BERTH_ROLE_BUFFER,
      BERTH_F32,
      1,
      many,
      4 * noiseCount,
      0,
      {},
      1,
      nullptr,
      nullptr,
      -1,
      {},
      {}},
     {Initializer::Normal, nullptr, 0.5}},
    {{"lr", BERTH_ROLE_HYPERPARAMETER, BERTH_F64, 0, {}, 8, 0, {}, 1, nullptr, "lr", 0, {}, {}},
     {Initializer::Dense, "\0\0\0\0\0\0\xd0\x3f"}}, // 0.25
    {{"train.index",
      BERTH_ROLE_INPUT,
      BERTH_I64,
      1,
      one,
      8,
      0,
      {},
      0,
      nullptr,
      "index",
      -1,
      {},
      {}},
     {}},
    {{"train.loss", BERTH_ROLE_OUTPUT, BERTH_F32, 0, {}, 4, 0, {}, 0, nullptr, "loss", -1, {}, {}},
     {}},
    {{"block", BERTH_ROLE_SAVED, BERTH_I8, 1, four, 4, 0, {}, 0, nullptr, "saved", -1, {}, {}}, {}},
    {{"w.grad", BERTH_ROLE_GRADIENT, BERTH_F32, 0, {}, 4, 0, {}, 1, "w", "grad", -1, {}, {}},
     zeros},
    {{"two", BERTH_ROLE_CONSTANT, BERTH_F32, 0, {}, 4, 0, {}, 1, nullptr, nullptr, -1, {}, {}},
     {Initializer::Dense, "\0\0\0\x40"}},
    {{"random.state",
      BERTH_ROLE_BUFFER,
      BERTH_I64,
      1,
      two,
      16,
      0,
      {},
      1,
      nullptr,
      "state",
      -1,
      {},
      {}},
     zeros},
};

constexpr Name names[] = {
    {"block", Block},
    {"head", Weights},
    {"lr", Lr},
    {"noise", Noise},
    {"random.state", Random},
    {"table", Weights},
    {"train.index", Index},
    {"train.loss", Loss},
    {"two", Two},
    {"w", W},
    {"w.grad", Gradient},
};

constexpr const berth_tensor_info *inputs[] = {&bindings[Index].info};
constexpr const berth_tensor_info *outputs[] = {&bindings[Loss].info};

constexpr Address row = {Address::arena, 64};
constexpr Launch trainLaunches[] = {{check, 1}, {lookUp, 3}, {update, 4}};
constexpr Address trainArguments[] = {{Index, 0}, {Weights, 0}, {Index, 0}, row,
                                      row,        {Lr, 0},      {W, 0},     {Loss, 0}};
constexpr Check trainChecks[] = {{0, "model.py:7:1", "embed", "train.index", one}};
constexpr uint32_t trainReads[] = {Weights, W, Lr, Index};
constexpr uint32_t trainWrites[] = {W, Loss};

constexpr Launch forwardLaunches[] = {{lookUp, 3}};
constexpr Address forwardArguments[] = {{Weights, 0}, {Index, 0}, {Block, 0}};
constexpr uint32_t forwardReads[] = {Weights, Index};
constexpr uint32_t forwardWrites[] = {Block};

constexpr Launch backwardLaunches[] = {{accumulate, 2}};
constexpr Address backwardArguments[] = {{Block, 0}, {Gradient, 0}};
constexpr uint32_t backwardReads[] = {Block, Gradient};
constexpr uint32_t backwardWrites[] = {Gradient};

constexpr Entry entries[] = {
    {{"train", BERTH_ENTRY_TRAIN, 1, inputs, 1, outputs},
     trainLaunches,
     trainArguments,
     trainChecks,
     trainReads,
     trainWrites},
    {{"forward", BERTH_ENTRY_FORWARD, 1, inputs, 0, {}},
     forwardLaunches,
     forwardArguments,
     {},
     forwardReads,
     forwardWrites},
    {{"backward", BERTH_ENTRY_BACKWARD, 0, {}, 0, {}},
     backwardLaunches,
     backwardArguments,
     {},
     backwardReads,
     backwardWrites},
};

constexpr berth_program program = {.target = BERTH_TARGET_CPU,
                                   .backend = &cpu::backend,
                                   .threads = 2,
                                   .alignment = 64,
                                   .arenaBytes = 128,
                                   .bindings = bindings,
                                   .names = names,
                                   .entries = entries};

} // namespace

const berth_program *testProgram() { return &program; }

Instance::Instance(berth_options options, const berth_program *program) {
  berth_model *created = nullptr;
  EXPECT_EQ(berth_model_create(program, &options, &created), BERTH_OK) << berth_last_error();
  model.reset(created);
}

std::vector<float> Instance::noise() const {
  std::vector<float> values(noiseCount);
  EXPECT_EQ(berth_model_read(*this, "noise", values.data(), 4 * noiseCount), BERTH_OK);
  return values;
}

FileTest::FileTest() {
  std::string pattern = ::testing::TempDir() + "berth-XXXXXX";
  EXPECT_NE(mkdtemp(pattern.data()), nullptr);
  folder = pattern;
  path = folder / "file.safetensors";
}

FileTest::~FileTest() { std::filesystem::remove_all(folder); }

void FileTest::store(std::string_view json, std::string_view data) const {
  uint64_t length = json.size();
  std::ofstream(path, std::ios::binary).write(reinterpret_cast<char *>(&length), sizeof length)
      << json << data;
}

} // namespace berth::testing
