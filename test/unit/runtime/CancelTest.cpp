// Cancelling within a launch. test/lit/traps/cancel.test cancels a real program between any two.

#include "runtime/abi/Program.h"
#include "runtime/cpu/Device.h"
#include "runtime/model/Schedule.h"
#include "test/unit/runtime/TestProgram.h"

#include <thread>

namespace berth::testing {
namespace {

using namespace berth::runtime;

constexpr int64_t tasks = 64;
using Row = std::array<int64_t, tasks>;

/// The task, counted over all launches, at which another thread cancels.
struct Trigger {
  berth_model *model = nullptr;
  int64_t at = -1;
  std::atomic<int64_t> started = 0;
} trigger; // NOLINT(*-non-const-global-variables): kernels have no context.

/// out = in + 1
void increment(Device &device, void *const *arguments) {
  static_cast<cpu::Device &>(device).forEachTask(tasks, [&](int64_t task, int) {
    if (trigger.started++ == trigger.at)
      std::thread(berth_model_cancel, trigger.model).join();
    static_cast<int64_t *>(arguments[1])[task] = static_cast<int64_t *>(arguments[0])[task] + 1;
  });
}

enum : uint8_t { First, Second };
constexpr int64_t shape[] = {tasks};
constexpr Binding counter(const char *name) {
  return {{name, BERTH_ROLE_BUFFER, BERTH_I64, 1, shape, sizeof(Row), 0, {}, 1, {}, {}, -1, {}, {}},
          {Initializer::Repeat, "\0\0\0\0\0\0\0\0"}};
}
constexpr Binding bindings[] = {counter("first"), counter("second")};
constexpr Name names[] = {{"first", First}, {"second", Second}};

// Each counter rises by 3 in a run.
constexpr Launch launches[] = {
    {increment, 2, Writes::Fresh, true},    {increment, 2, Writes::Operands, true},
    {increment, 2, Writes::State, true},    {increment, 2, Writes::Fresh, true},
    {increment, 2, Writes::Operands, true}, {increment, 2, Writes::State, true}};
constexpr Address room = {Address::arena, 0};
constexpr Address arguments[] = {{First, 0},  room, room, room, room, {First, 0},
                                 {Second, 0}, room, room, room, room, {Second, 0}};
constexpr uint32_t both[] = {First, Second};
constexpr Entry entries[] = {
    {{"train", BERTH_ENTRY_TRAIN, 0, {}, 0, {}}, launches, arguments, {}, both, both}};
constexpr berth_program program = {.target = BERTH_TARGET_CPU,
                                   .backend = &cpu::backend,
                                   .threads = 2,
                                   .alignment = 64,
                                   .arenaBytes = sizeof(Row),
                                   .bindings = bindings,
                                   .names = names,
                                   .entries = entries};

berth_status runUntil(const Instance &model, int64_t launch) {
  trigger.model = model;
  trigger.at = launch < 0 ? -1 : (launch * tasks) + 5;
  trigger.started = 0;
  return berth_model_run(model, "train");
}

Instance create(int threads, berth_roles external = 0) {
  berth_options options = berth_default_options();
  options.threads = threads;
  options.external_roles = external;
  return Instance(options, &program);
}

void expectRuns(const Instance &model, int64_t runs) {
  trigger.at = -1;
  for (const char *name : {"second", "first"})
    EXPECT_THAT(model.read<Row>(name), ::testing::Each(3 * runs)) << name;
}

TEST(Cancel, ALaunchThatIsLeftHalfwayIsDroppedMadeAgainOrFinished) {
  for (int threads : {1, 2})
    for (int64_t launch = 0; launch < std::ssize(launches); ++launch) {
      Instance model = create(threads);
      berth_status status = runUntil(model, launch);
      // A second thread may do all the other tasks while the first is cancelling.
      if (threads == 1) {
        EXPECT_EQ(status, launch < 2 ? BERTH_CANCELLED : BERTH_PAUSED) << launch;
        EXPECT_EQ(trigger.started, trigger.at + 1) << launch;
      }
      expectRuns(model, status == BERTH_CANCELLED ? 0 : 1);
    }
}

TEST(Cancel, AKernelOfSeveralJobsThatWritesStateFinishesThemAll) {
  constexpr Kernel thrice = [](Device &device, void *const *addresses) {
    for (int job = 0; job < 3; ++job)
      increment(device, addresses);
  };
  static constexpr Launch inPlace[] = {{thrice, 2}, {thrice, 2}};
  static constexpr Address places[] = {{First, 0}, {First, 0}, {Second, 0}, {Second, 0}};
  static constexpr Entry others[] = {{entries[0].info, inPlace, places, {}, both, both}};
  berth_program other = program;
  other.entries = others;
  Instance model(berth_default_options(), &other);
  EXPECT_EQ(runUntil(model, -1), BERTH_OK);
  EXPECT_EQ(runUntil(model, 1), BERTH_PAUSED);
  expectRuns(model, 2);
}

TEST(Cancel, ARequestStopsOneRunUnlessItIsWithdrawn) {
  Instance model = create(1);
  berth_model_cancel(model);
  EXPECT_THAT(runUntil(model, -1), failsWith(BERTH_CANCELLED, "changed nothing"));
  EXPECT_EQ(runUntil(model, -1), BERTH_OK);
  berth_model_cancel(model);
  berth_model_withdraw_cancel(model);
  EXPECT_EQ(runUntil(model, -1), BERTH_OK);
  expectRuns(model, 2);
}

TEST(Cancel, TheRestOfAPausedRunCanBeCancelledToo) {
  Instance model = create(1);
  EXPECT_EQ(runUntil(model, 2), BERTH_PAUSED);
  EXPECT_EQ(runUntil(model, 0), BERTH_CANCELLED);
  EXPECT_EQ(runUntil(model, 1), BERTH_CANCELLED);
  EXPECT_EQ(runUntil(model, -1), BERTH_OK);
  expectRuns(model, 2);
}

TEST(Cancel, TheCallersStorageNeverHoldsHalfAStep) {
  Instance model = create(1, BERTH_ROLE_BUFFER);
  Row first = {};
  Row second = {};
  ASSERT_EQ(berth_model_bind(model, "first", first.data(), sizeof first), BERTH_OK);
  ASSERT_EQ(berth_model_bind(model, "second", second.data(), sizeof second), BERTH_OK);
  EXPECT_EQ(runUntil(model, 1), BERTH_CANCELLED);
  EXPECT_THAT(first, ::testing::Each(0));
  EXPECT_EQ(runUntil(model, 3), BERTH_OK);
  EXPECT_THAT(second, ::testing::Each(3));
}

TEST(Cancel, AWatchedEntryOnAGpuIsCutIntoShortGraphsAndAtItsFirstChange) {
  constexpr Site sites[] = {{"", "", 40'000'000'000, 0, "", "", ""}};
  constexpr Launch fresh = {nullptr, 0, Writes::Fresh, false, 0};
  constexpr Launch change = {nullptr, 0, Writes::State, false, 0};
  constexpr Launch heavy[] = {fresh, fresh, fresh, change, change, change, change};
  berth_program onGpu = program;
  onGpu.target = BERTH_TARGET_CUDA;
  onGpu.sites = sites;
  auto partsOf = [&](bool isWatched) {
    std::vector<size_t> sizes;
    Schedule schedule(onGpu, {entries[0].info, heavy, {}, {}, {}, {}}, isWatched);
    sizes.reserve(schedule.parts.size());
    for (std::span<const Call> part : schedule.parts)
      sizes.push_back(part.size());
    return sizes;
  };
  EXPECT_THAT(partsOf(true), ::testing::ElementsAre(2, 1, 1, 2, 1));
  EXPECT_THAT(partsOf(false), ::testing::ElementsAre(7));
}

} // namespace
} // namespace berth::testing
