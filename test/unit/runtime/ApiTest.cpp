#include "test/unit/runtime/TestProgram.h"

#include <cmath>
#include <thread>

namespace berth::testing {
namespace {

// The arena, the noise, and nine small tensors that each round up to 64 bytes.
constexpr size_t blockBytes = 128 + 4 * noiseCount + 9 * 64;

void prepare(const Instance &model, int64_t index) {
  model.write("table", Table{1, 2, 3, 4});
  model.write("train.index", index);
}

berth_status create(const berth_options &options) {
  berth_model *model = nullptr;
  berth_status status = berth_model_create(testProgram(), &options, &model);
  EXPECT_EQ(model == nullptr, status != BERTH_OK);
  berth_model_destroy(model);
  return status;
}

TEST(Api, DescribesAProgram) {
  const berth_program *program = testProgram();
  EXPECT_EQ(berth_program_memory_bytes(program, 0), blockBytes);
  EXPECT_EQ(berth_program_memory_bytes(program, BERTH_ROLE_INPUT), blockBytes - 64);
  EXPECT_EQ(berth_program_find_tensor(program, "head"), berth_program_tensor(program, 0));
  EXPECT_EQ(berth_program_find_tensor(program, "tabl"), nullptr);
  EXPECT_EQ(berth_program_tensor(program, 10), nullptr);
  EXPECT_STREQ(berth_program_entry(program, 2)->name, "backward");
  EXPECT_EQ(berth_program_entry(program, 3), nullptr);
}

TEST(Api, TakesStepsOnInputsThatStay) {
  Instance model;
  prepare(model, 1);
  ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
  EXPECT_EQ(model.read<float>("train.loss"), 2);
  ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
  EXPECT_EQ(model.read<float>("train.loss"), 1);
}

TEST(Api, RefusesToUseWhatHasNoValue) {
  Instance model;
  EXPECT_THAT(berth_model_run(model, "train"),
              failsWith(BERTH_MISSING_TENSOR, "frozen parameter 'table' (F32[4]) has no value"));
  float loss = 0;
  EXPECT_THAT(berth_model_read(model, "train.loss", &loss, 4),
              failsWith(BERTH_MISSING_TENSOR, "no run has made it"));
}

TEST(Api, AnIndexOutOfRangeChangesNothing) {
  Instance model;
  prepare(model, 4);
  EXPECT_THAT(berth_model_run(model, "train"),
              failsWith(BERTH_INDEX_OUT_OF_RANGE, "model.py:7:1: in 'embed': index 4 at position "
                                                  "[0] of 'train.index' is out of range [0, 4)"));
  EXPECT_EQ(model.read<float>("w"), 1);
  prepare(model, 3);
  EXPECT_EQ(berth_model_run(model, "train"), BERTH_OK);
}

TEST(Api, BackwardNeedsForwardAndSurvivesOtherEntries) {
  Instance model;
  prepare(model, 2);
  EXPECT_THAT(berth_model_run(model, "backward"), failsWith(BERTH_MISSING_TENSOR, "saved block"));
  ASSERT_EQ(berth_model_run(model, "forward"), BERTH_OK);
  prepare(model, 0);
  for (const char *entry : {"train", "backward", "backward"})
    ASSERT_EQ(berth_model_run(model, entry), BERTH_OK);
  EXPECT_EQ(model.read<float>("w.grad"), 6);

  ASSERT_EQ(berth_model_reset(model, BERTH_ROLE_GRADIENT), BERTH_OK);
  EXPECT_EQ(model.read<float>("w.grad"), 0);
  EXPECT_EQ(model.read<float>("w"), 0.75);
}

TEST(Api, EachForwardCanHaveItsOwnBlock) {
  berth_options options = berth_default_options();
  options.external_roles = BERTH_ROLE_SAVED;
  Instance model(options);
  alignas(16) std::array<Table, 3> blocks = {};
  for (size_t index = 0; index < blocks.size(); ++index) {
    prepare(model, static_cast<int64_t>(index));
    ASSERT_EQ(berth_model_bind(model, "block", blocks[index].data(), 4), BERTH_OK);
    ASSERT_EQ(berth_model_run(model, "forward"), BERTH_OK);
  }
  for (Table &block : blocks) {
    ASSERT_EQ(berth_model_bind(model, "block", block.data(), 4), BERTH_OK);
    ASSERT_EQ(berth_model_run(model, "backward"), BERTH_OK);
  }
  EXPECT_EQ(model.read<float>("w.grad"), 1 + 2 + 3);

  EXPECT_THAT(berth_model_bind(model, "block", &blocks[0][1], 4),
              failsWith(BERTH_INVALID_ARGUMENT, "not aligned to 16 bytes"));
  ASSERT_EQ(berth_model_bind(model, "block", nullptr, 0), BERTH_OK);
  EXPECT_THAT(berth_model_run(model, "backward"), failsWith(BERTH_MISSING_TENSOR, "no storage"));
}

TEST(Api, NamesWhatIsWrongWithAnArgument) {
  Instance model;
  float value = 0;
  auto invalid = [](const char *text) { return failsWith(BERTH_INVALID_ARGUMENT, text); };
  EXPECT_THAT(berth_model_write(model, "v", &value, 4), invalid("no tensor named 'v'"));
  EXPECT_THAT(berth_model_read(model, "loss", &value, 4), invalid("no tensor named 'loss'"));
  EXPECT_THAT(berth_model_run(model, "trian"), invalid("only 'train', "));
  EXPECT_THAT(berth_model_write(model, "table", &value, 4), invalid("takes 16 bytes, not 4"));
  EXPECT_THAT(berth_model_write(model, "two", &value, 4), invalid("cannot be changed"));
  EXPECT_THAT(berth_model_write(model, "w", nullptr, 4), invalid("'data' is null"));
  EXPECT_THAT(berth_model_bind(model, "w", &value, 4), invalid("external_roles"));
  EXPECT_THAT(berth_model_run(model, "step"), invalid("only 'train', 'forward', 'backward'"));
  EXPECT_THAT(berth_model_run(nullptr, "train"), invalid("'model' is null"));
  EXPECT_EQ(model.read<float>("two"), 2);
}

TEST(Api, ChecksItsOptions) {
  berth_options options = berth_default_options();
  options.threads = 3;
  EXPECT_THAT(create(options), failsWith(BERTH_INVALID_ARGUMENT, "planned for 1 to 2"));
  EXPECT_THAT(create({}), failsWith(BERTH_INVALID_ARGUMENT, "must be sizeof(berth_options)"));

  struct {
    berth_options known;
    uint64_t added;
  } newer = {berth_default_options(), 0};
  newer.known.struct_size = sizeof newer;
  EXPECT_EQ(create(newer.known), BERTH_OK);
  newer.added = 1;
  EXPECT_THAT(create(newer.known), failsWith(BERTH_INVALID_ARGUMENT, "newer version"));
}

TEST(Api, ReadsAReducerOfANewerVersion) {
  struct {
    berth_reducer known;
    uint64_t added;
  } newer = {};
  newer.known.struct_size = sizeof newer;
  Instance model;
  EXPECT_THAT(berth_model_set_reducer(model, &newer.known),
              failsWith(BERTH_INVALID_ARGUMENT, "'start' is null"));
  newer.added = 1;
  EXPECT_THAT(berth_model_set_reducer(model, &newer.known),
              failsWith(BERTH_INVALID_ARGUMENT, "newer version"));
}

TEST(Api, StaysWithinTheCallersMemory) {
  alignas(64) static std::array<char, 64 + blockBytes + 64> memory;
  memory.fill('x');
  berth_options options = berth_default_options();
  options.memory = &memory[64];
  options.memory_bytes = blockBytes;
  Instance model(options);
  prepare(model, 1);
  ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
  EXPECT_EQ(model.read<float>("w"), 0.5);
  std::string_view bytes(memory.data(), memory.size());
  EXPECT_EQ(bytes.find_first_not_of('x'), 64 + 64); // The one tensor of the arena.
  EXPECT_LT(bytes.find_last_not_of('x'), 64 + blockBytes);

  options.memory_bytes = blockBytes - 1;
  EXPECT_THAT(create(options), failsWith(BERTH_INVALID_ARGUMENT, "the model needs"));
  options.memory = &memory[4];
  options.memory_bytes = blockBytes;
  EXPECT_THAT(create(options), failsWith(BERTH_INVALID_ARGUMENT, "not aligned to 64"));
}

TEST(Api, UpdatesTheStorageThatIsBoundNow) {
  berth_options options = berth_default_options();
  options.external_roles = BERTH_ROLE_TRAINABLE;
  Instance model(options);
  prepare(model, 3);
  EXPECT_THAT(berth_model_run(model, "train"), failsWith(BERTH_MISSING_TENSOR, "no storage"));

  std::array<float, 2> weights = {5, 9};
  for (float &weight : weights) {
    ASSERT_EQ(berth_model_bind(model, "w", &weight, 4), BERTH_OK);
    ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
  }
  EXPECT_THAT(weights, ::testing::ElementsAre(4, 8));

  EXPECT_THAT(berth_model_bind(model, "w", reinterpret_cast<char *>(weights.data()) + 1, 4),
              failsWith(BERTH_INVALID_ARGUMENT, "not aligned"));
  ASSERT_EQ(berth_model_bind(model, "w", nullptr, 0), BERTH_OK);
  EXPECT_EQ(berth_model_run(model, "train"), BERTH_MISSING_TENSOR);
}

TEST(Api, TheSeedChoosesTheRandomValues) {
  berth_options options = berth_default_options();
  options.seed = 7;
  Instance model(options);
  std::vector<float> noise = model.noise();
  EXPECT_TRUE(noise == Instance(options).noise());
  EXPECT_FALSE(noise == Instance().noise());
  EXPECT_THAT((model.read<std::array<int64_t, 2>>("random.state")), ::testing::ElementsAre(7, 0));

  double sum = 0;
  double squares = 0;
  for (double value : noise) {
    sum += value;
    squares += value * value;
  }
  double fiveErrors = 5 * 0.5 / std::sqrt(noiseCount);
  EXPECT_NEAR(sum / noiseCount, 0, fiveErrors);
  EXPECT_NEAR(std::sqrt(squares / noiseCount), 0.5, fiveErrors);
}

TEST(Api, ModelsAndErrorsOfTwoThreadsAreApart) {
  auto work = [](int64_t index, const char *entry) {
    Instance model;
    prepare(model, index);
    berth_status refused = berth_model_run(model, entry);
    for (int step = 0; step < 1000; ++step)
      ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
    EXPECT_EQ(model.read<float>("w"), 1 - 250 * (index + 1));
    EXPECT_THAT(refused, failsWith(BERTH_INVALID_ARGUMENT, entry));
  };
  std::jthread other(work, 0, "first");
  work(1, "second");
}

} // namespace
} // namespace berth::testing
