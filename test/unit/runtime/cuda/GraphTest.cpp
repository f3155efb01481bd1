// A model on the CUDA device, through the C API: when it captures, and what the host waits for.

#include "runtime/abi/Poison.h"
#include "runtime/abi/Program.h"
#include "runtime/abi/cuda/Routines.h"
#include "test/simulator/Machine.h"

#include <gmock/gmock.h>

namespace berth::cuda {
namespace {

using namespace berth::runtime;
using simulator::machine;

__global__ void addKernel(const FaultRecord *record, const int64_t *term, int64_t *total) {
  if (!record->raised)
    *total += *term;
}

void add(runtime::Device &device, void *const *arguments) {
  auto &gpu = static_cast<cuda::Device &>(device);
  gpu.launch(addKernel, {}, gpu.faultRecord(), static_cast<const int64_t *>(arguments[0]),
             static_cast<int64_t *>(arguments[1]));
}

void check(runtime::Device &device, void *const *arguments) {
  checkIndex(static_cast<cuda::Device &>(device), {.upper = 10},
             {static_cast<const int64_t *>(arguments[0]), 1, {1}, {1}}, {});
}

// checked: stops unless term is in [0, 10); total += term
// doubled: total += total
// stale:   term dies; total += term
enum : uint8_t { Term, Total };
constexpr Binding bindings[] = {{{"term",
                                  BERTH_ROLE_INPUT,
                                  BERTH_I64,
                                  0,
                                  nullptr,
                                  8,
                                  0,
                                  nullptr,
                                  0,
                                  nullptr,
                                  "term",
                                  -1,
                                  {},
                                  {}},
                                 {}},
                                {{"total",
                                  BERTH_ROLE_BUFFER,
                                  BERTH_I64,
                                  0,
                                  nullptr,
                                  8,
                                  0,
                                  nullptr,
                                  0,
                                  nullptr,
                                  nullptr,
                                  -1,
                                  {},
                                  {}},
                                 {}}};
constexpr Name names[] = {{"term", Term}, {"total", Total}};
constexpr Launch launches[] = {{check, 1}, {add, 2}};
constexpr Address checkedArguments[] = {{Term, 0}, {Term, 0}, {Total, 0}};
constexpr Launch doubledLaunches[] = {{add, 2}};
constexpr Address doubledArguments[] = {{Total, 0}, {Total, 0}};
constexpr Launch staleLaunches[] = {{poison, 2}, {add, 2}};
constexpr Address staleArguments[] = {{Term, 0}, {Term, 8}, {Term, 0}, {Total, 0}};
constexpr Check checks[] = {{0, "", "", "term", {}}};
constexpr uint32_t both[] = {Term, Total};
constexpr uint32_t justTotal[] = {Total};
constexpr Entry entries[] = {{{"checked", BERTH_ENTRY_TRAIN, 0, nullptr, 0, nullptr},
                              launches,
                              checkedArguments,
                              checks,
                              both,
                              justTotal},
                             {{"doubled", BERTH_ENTRY_TRAIN, 0, nullptr, 0, nullptr},
                              doubledLaunches,
                              doubledArguments,
                              {},
                              justTotal,
                              justTotal},
                             {{"stale", BERTH_ENTRY_TRAIN, 0, nullptr, 0, nullptr},
                              staleLaunches,
                              staleArguments,
                              {},
                              both,
                              justTotal}};
constexpr berth_program program = {.target = BERTH_TARGET_CUDA,
                                   .backend = &backend,
                                   .threads = 1,
                                   .alignment = 256,
                                   .arenaBytes = 0,
                                   .bindings = bindings,
                                   .names = names,
                                   .entries = entries};

class GraphTest : public testing::Test {
protected:
  void create(berth_roles external = 0) {
    simulator::reset();
    berth_options options = berth_default_options();
    options.external_roles = external;
    ASSERT_EQ(berth_model_create(&program, &options, &model), BERTH_OK) << berth_last_error();
    ASSERT_EQ(cudaMalloc(&spare, 256), cudaSuccess);
    write("total", 0);
  }
  void TearDown() override { berth_model_destroy(model); }

  void write(const char *name, int64_t value) {
    ASSERT_EQ(berth_model_write(model, name, &value, 8), BERTH_OK) << berth_last_error();
  }
  void run(const char *entry) {
    ASSERT_EQ(berth_model_run(model, entry), BERTH_OK) << berth_last_error();
  }
  int64_t total() {
    int64_t value = -1;
    EXPECT_EQ(berth_model_read(model, "total", &value, 8), BERTH_OK) << berth_last_error();
    return value;
  }

  berth_model *model = nullptr;
  int64_t *spare = nullptr;
};

TEST_F(GraphTest, EachEntryIsOneGraphThatIsCapturedAtCreation) {
  create();
  simulator::Machine before = machine();
  for (int64_t term : {1, 2, 3}) {
    write("term", term);
    run("checked");
  }
  run("doubled");
  EXPECT_EQ(total(), 12);
  EXPECT_EQ(machine().captures, 3);
  EXPECT_EQ(machine().graphLaunches, 4);
  EXPECT_EQ(machine().allocations, before.allocations);
}

TEST_F(GraphTest, TheHostWaitsForChecksAndNothingElse) {
  create();
  write("term", 4);
  cudaStreamSynchronize(nullptr);
  machine().finishedWork = 0;
  run("checked");
  EXPECT_EQ(machine().finishedWork, 3); // The check's two kernels, and its report.
  int64_t waits = machine().waits;
  run("doubled");
  EXPECT_EQ(machine().waits, waits);
  EXPECT_EQ(total(), 8);
}

TEST_F(GraphTest, ABadIndexStopsItsOwnStepAndNoOther) {
  create();
  write("term", 4);
  run("checked");
  write("term", 10);
  EXPECT_EQ(berth_model_run(model, "checked"), BERTH_INDEX_OUT_OF_RANGE);
  EXPECT_THAT(berth_last_error(), testing::HasSubstr("index 10"));
  run("doubled");
  write("term", 1);
  run("checked");
  EXPECT_EQ(total(), 9);
}

TEST_F(GraphTest, OnlyAnEntryWhoseBindingMovesIsCapturedAgain) {
  create(BERTH_ROLE_INPUT);
  auto step = [&](int64_t *place, int64_t term) {
    ASSERT_EQ(berth_model_bind(model, "term", place, 8), BERTH_OK);
    write("term", term);
    run("checked");
    run("doubled");
  };
  step(spare, 1);
  step(spare, 2);
  EXPECT_EQ(machine().captures, 2);
  step(spare + 2, 3);
  EXPECT_EQ(machine().captures, 3);
  EXPECT_EQ(total(), 22);
}

TEST_F(GraphTest, BoundStorageMustSuitVectorAccesses) {
  create(BERTH_ROLE_INPUT);
  EXPECT_EQ(berth_model_bind(model, "term", spare + 1, 8), BERTH_INVALID_ARGUMENT);
  EXPECT_THAT(berth_last_error(), testing::HasSubstr("aligned to 16 bytes"));
}

TEST_F(GraphTest, BoundStorageMustBeOnTheGpu) {
  create(BERTH_ROLE_INPUT);
  alignas(16) int64_t onHost = 0;
  EXPECT_EQ(berth_model_bind(model, "term", &onHost, 8), BERTH_INVALID_ARGUMENT);
  EXPECT_THAT(berth_last_error(), testing::HasSubstr("is not on the GPU"));
}

TEST_F(GraphTest, WritingANumberDoesNotWaitAndKeepsItsTurn) {
  create();
  int64_t waits = machine().waits;
  write("total", 3);
  run("doubled");
  write("term", 2);
  EXPECT_EQ(machine().waits, waits);
  run("checked");
  EXPECT_EQ(total(), 8);
}

TEST_F(GraphTest, CopiesWithinTheDeviceDoNotWait) {
  create();
  write("total", 3);
  int64_t waits = machine().waits;
  ASSERT_EQ(berth_model_read(model, "total", spare, 8), BERTH_OK);
  ASSERT_EQ(berth_model_write(model, "term", spare, 8), BERTH_OK);
  EXPECT_EQ(machine().waits, waits);
  run("checked");
  EXPECT_EQ(total(), 6);
}

TEST_F(GraphTest, ReadingWhatHasDiedGivesPoison) {
  create();
  write("term", 3);
  run("stale");
  EXPECT_EQ(total(), -1);
}

TEST_F(GraphTest, ANewStreamFollowsTheOldOne) {
  create();
  cudaStream_t stream = nullptr;
  cudaStreamCreate(&stream);
  write("term", 3);
  run("checked");
  ASSERT_EQ(berth_model_set_stream(model, stream), BERTH_OK);
  run("doubled");
  EXPECT_EQ(total(), 6);
  EXPECT_EQ(machine().captures, 3);
  ASSERT_EQ(berth_model_set_stream(model, nullptr), BERTH_OK);
  cudaStreamDestroy(stream);
}

} // namespace
} // namespace berth::cuda
