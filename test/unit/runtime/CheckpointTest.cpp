#include "runtime/files/Safetensors.h"
#include "test/unit/runtime/TestProgram.h"

#include <cmath>
#include <csignal>
#include <fstream>
#include <sys/resource.h>

namespace berth::testing {
namespace {

template <typename T>
std::string bytesOf(const T &value) {
  return {reinterpret_cast<const char *>(&value), sizeof value};
}

class Checkpoint : public FileTest {
protected:
  berth_status load(berth_roles roles, berth_load_mode mode = BERTH_LOAD_PARTIAL) const {
    return berth_model_load(model, path.c_str(), roles, mode);
  }
  berth_status save(berth_roles roles = BERTH_ROLES_CHECKPOINT) const {
    return berth_model_save(model, path.c_str(), roles);
  }
  berth_status resume(const Instance &other) const {
    return berth_model_resume(other, path.c_str());
  }
  auto fileCount() const { return std::distance(std::filesystem::directory_iterator(folder), {}); }

  /// Stores "table" and "w" in two shards, and leaves `path` at their index.
  void storeShards(const char *shardOfW = "b.safetensors") {
    path = folder / "a.safetensors";
    store(R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}}      )",
          bytesOf(table));
    path = folder / "b.safetensors";
    store(R"({"w": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}})", bytesOf(5.0F));
    path = folder / "model.safetensors.index.json";
    std::ofstream(path) << R"({"metadata": {"total_size": 20, "odd": ["}", {"a": null}]},)"
                        << R"( "weight_map": {"table": "a.safetensors", "w": ")" << shardOfW
                        << "\"}}\n";
  }

  Instance model;
  Table table = {1, 2, 3, 4};
};

TEST_F(Checkpoint, ResumingGivesTheSameBits) {
  berth_options options = berth_default_options();
  options.seed = 3;
  Instance first(options);
  first.write("table", table);
  first.write("lr", 0.1);
  first.write("train.index", int64_t{2});
  ASSERT_EQ(berth_model_run(first, "train"), BERTH_OK);
  ASSERT_EQ(berth_model_save(first, path.c_str(), BERTH_ROLES_STATE), BERTH_OK);

  ASSERT_EQ(load(BERTH_ROLES_STATE, BERTH_LOAD_ALL), BERTH_OK);
  model.write("train.index", int64_t{2});
  ASSERT_EQ(berth_model_run(first, "train"), BERTH_OK);
  ASSERT_EQ(berth_model_run(model, "train"), BERTH_OK);
  EXPECT_EQ(model.read<float>("w"), first.read<float>("w"));
  EXPECT_TRUE(model.noise() == first.noise());
  EXPECT_THAT((model.read<std::array<int64_t, 2>>("random.state")), ::testing::ElementsAre(3, 0));
}

TEST_F(Checkpoint, SavesTheChosenRolesAlignedAndATiedWeightOnce) {
  model.write("table", table);
  berth_roles roles = BERTH_ROLE_FROZEN | BERTH_ROLE_TRAINABLE | BERTH_ROLE_HYPERPARAMETER;
  ASSERT_EQ(berth_model_save(model, path.c_str(), roles), BERTH_OK);
  runtime::SafetensorsReader file;
  ASSERT_TRUE(file.open(path.c_str()).ok());
  using ::testing::Key;
  EXPECT_THAT(file.header().tensors, ::testing::ElementsAre(Key("lr"), Key("table"), Key("w")));
  EXPECT_EQ(file.find("lr")->begin, 0);
  EXPECT_EQ(file.header().metadata.at("berth.version"), "2");
}

TEST_F(Checkpoint, AFailedSaveLeavesTheOldFile) {
  store("{}", "");
  EXPECT_THAT(berth_model_save(model, path.c_str(), BERTH_ROLES_WEIGHTS),
              failsWith(BERTH_MISSING_TENSOR, "'table'"));
  EXPECT_EQ(std::filesystem::file_size(path), 10);
  EXPECT_THAT(berth_model_save(model, folder.c_str(), BERTH_ROLE_TRAINABLE),
              failsWith(BERTH_FILE_ERROR, "not a regular file"));
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder), {}), 1);
}

TEST_F(Checkpoint, OnlyAPartialLoadMayLackWhatHasAValue) {
  store(R"({"head": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}})", bytesOf(table));
  EXPECT_THAT(load(BERTH_ROLES_WEIGHTS, BERTH_LOAD_ALL),
              failsWith(BERTH_MISSING_TENSOR, "lacks trainable parameter 'w' (F32[]) and 2 more"));
  ASSERT_EQ(load(BERTH_ROLES_WEIGHTS), BERTH_OK);
  EXPECT_EQ(model.read<Table>("table"), table);
  // A file with nothing for the model is the wrong file.
  EXPECT_EQ(load(BERTH_ROLE_TRAINABLE), BERTH_MISSING_TENSOR);
}

TEST_F(Checkpoint, ATensorThatTheModelLacksIsRefusedUnlessIgnored) {
  model.write("table", Table{});
  store(R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
            "w.bias": {"dtype": "F32", "shape": [], "data_offsets": [16, 20]}})",
        bytesOf(table) + bytesOf(5.0F));
  EXPECT_THAT(load(BERTH_ROLES_WEIGHTS),
              failsWith(BERTH_FILE_ERROR, "holds 'w.bias', which the model lacks"));
  EXPECT_EQ(model.read<Table>("table"), Table{});
  ASSERT_EQ(load(BERTH_ROLES_WEIGHTS, BERTH_LOAD_PARTIAL | BERTH_LOAD_IGNORE_EXTRA), BERTH_OK);
  EXPECT_EQ(model.read<Table>("table"), table);
  EXPECT_EQ(load(BERTH_ROLES_WEIGHTS, 8), BERTH_INVALID_ARGUMENT);
}

TEST_F(Checkpoint, TheDriversPositionIsReadButNotSavedAgain) {
  model.write("table", table);
  ASSERT_EQ(berth_model_set_metadata(model, "berth.driver.step", "3"), BERTH_OK);
  ASSERT_EQ(save(), BERTH_OK);
  ASSERT_EQ(resume(model), BERTH_OK);
  EXPECT_STREQ(berth_model_metadata(model, "berth.driver.step"), "3");
  ASSERT_EQ(save(), BERTH_OK);
  ASSERT_EQ(resume(model), BERTH_OK);
  EXPECT_EQ(berth_model_metadata(model, "berth.driver.step"), nullptr);
}

TEST_F(Checkpoint, AWrongShapeChangesNothing) {
  model.write("table", Table{});
  store(R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
            "w": {"dtype": "F32", "shape": [1], "data_offsets": [16, 20]}})",
        bytesOf(table) + bytesOf(5.0F));
  EXPECT_THAT(load(BERTH_ROLES_WEIGHTS),
              failsWith(BERTH_FILE_ERROR, "holds 'w' as F32[1], but the model needs F32[]"));
  EXPECT_EQ(model.read<Table>("table"), Table{});
}

TEST_F(Checkpoint, TheNamesOfATiedWeightMustAgree) {
  const char *json = R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
                         "head": {"dtype": "F32", "shape": [4], "data_offsets": [16, 32]}})";
  store(json, bytesOf(table) + bytesOf(table));
  EXPECT_EQ(load(BERTH_ROLE_FROZEN), BERTH_OK);
  store(json, bytesOf(table) + bytesOf(Table{1, 2, 3, 5}));
  EXPECT_THAT(load(BERTH_ROLE_FROZEN), failsWith(BERTH_FILE_ERROR, "tied weight 'table'"));
}

TEST_F(Checkpoint, AnInputMayBeNamedWithoutItsEntry) {
  store(R"({"index": {"dtype": "I64", "shape": [1], "data_offsets": [0, 8]}})",
        bytesOf(int64_t{3}));
  ASSERT_EQ(load(BERTH_ROLE_INPUT, BERTH_LOAD_ALL), BERTH_OK);
  EXPECT_EQ(model.read<int64_t>("train.index"), 3);
}

TEST_F(Checkpoint, RefusesALaterVersion) {
  store(R"({"__metadata__": {"berth.version": "3"}})", "");
  EXPECT_THAT(load(BERTH_ROLES_STATE), failsWith(BERTH_FILE_ERROR, "checkpoint of version 3"));
}

TEST_F(Checkpoint, NoChangedBitPassesOrReachesTheModel) {
  model.write("table", table);
  model.write("w", 7.0F);
  ASSERT_EQ(berth_model_set_metadata(model, "epoch", "3"), BERTH_OK);
  ASSERT_EQ(save(BERTH_ROLES_STATE), BERTH_OK);
  Instance other;
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  auto flip = [&](std::streamoff at) {
    file.seekg(at);
    auto byte = static_cast<char>(file.get() ^ 1);
    file.seekp(at).put(byte).flush();
  };
  // The header and the small tensors lie at the ends.
  auto size = static_cast<std::streamoff>(std::filesystem::file_size(path));
  for (std::streamoff at = 0; at < size; at += at < 1000 || at > size - 64 ? 1 : 100'003) {
    flip(at);
    EXPECT_NE(resume(other), BERTH_OK) << "at byte " << at;
    flip(at);
  }
  EXPECT_EQ(other.read<float>("w"), 1);
  EXPECT_EQ(resume(other), BERTH_OK);
}

TEST_F(Checkpoint, ASaveLosesNoTensorThatOnlyTheFileHolds) {
  model.write("table", table);
  store(R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}})", bytesOf(table));
  EXPECT_THAT(save(), failsWith(BERTH_FILE_ERROR, "saving would lose 'table'"));
  ASSERT_EQ(save(BERTH_ROLES_STATE), BERTH_OK);
  ASSERT_EQ(save(), BERTH_OK);
  Instance other;
  ASSERT_EQ(resume(other), BERTH_OK) << berth_last_error();
  EXPECT_EQ(other.read<Table>("table"), table);

  std::ofstream(path) << "some notes";
  EXPECT_THAT(save(), failsWith(BERTH_FILE_ERROR, "no checkpoint"));
  berth_save_options options = {
      sizeof options, BERTH_ROLES_CHECKPOINT, BERTH_SAVE_OVERWRITE, {}, 0};
  EXPECT_EQ(berth_model_save_with(model, path.c_str(), &options), BERTH_OK);
}

TEST_F(Checkpoint, WeightsThatAreNotFiniteDoNotReplaceGoodOnes) {
  model.write("table", table);
  ASSERT_EQ(save(), BERTH_OK);
  for (float bad : {NAN, -INFINITY}) {
    model.write("w", bad);
    EXPECT_THAT(save(), failsWith(BERTH_FILE_ERROR, "is left as it was"));
  }
  ASSERT_EQ(resume(model), BERTH_OK);
  EXPECT_EQ(model.read<float>("w"), 1);
}

TEST_F(Checkpoint, ExtraTensorsOutliveARunThatDoesNotUseThem) {
  model.write("table", table);
  int64_t size = 3;
  berth_extra_tensor extra = {"notes", "U8", 1, &size, "abc", 3};
  berth_save_options options = {sizeof options, BERTH_ROLES_CHECKPOINT, 0, &extra, 1};
  ASSERT_EQ(berth_model_save_with(model, path.c_str(), &options), BERTH_OK);
  ASSERT_EQ(resume(model), BERTH_OK) << berth_last_error();
  path = folder / "later";
  ASSERT_EQ(save(), BERTH_OK);
  runtime::SafetensorsReader file;
  ASSERT_TRUE(file.open(path.c_str()).ok());
  ASSERT_NE(file.find("notes"), nullptr);
  EXPECT_EQ(file.find("notes")->dtype, "U8");
}

TEST_F(Checkpoint, ASaveKeepsTheFilesModeAndLink) {
  namespace fs = std::filesystem;
  model.write("table", table);
  ASSERT_EQ(save(), BERTH_OK);
  fs::path target = std::exchange(path, folder / "link");
  fs::create_symlink(target.filename(), path);
  fs::permissions(target, fs::perms::owner_read | fs::perms::owner_write);
  model.write("w", 7.0F);
  ASSERT_EQ(save(), BERTH_OK);
  EXPECT_TRUE(fs::is_symlink(path));
  EXPECT_EQ(fs::status(target).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  model.write("w", 1.0F);
  ASSERT_EQ(berth_model_resume(model, target.c_str()), BERTH_OK);
  EXPECT_EQ(model.read<float>("w"), 7);
}

TEST_F(Checkpoint, ResumingNeedsTheFrozenWeightsThatWereLeftOut) {
  model.write("table", table);
  model.write("w", 7.0F);
  model.write("w.grad", 2.0F);
  ASSERT_EQ(berth_model_set_metadata(model, "epoch", "\"3\""), BERTH_OK);
  EXPECT_EQ(berth_model_set_metadata(model, "berth.version", "2"), BERTH_INVALID_ARGUMENT);
  ASSERT_EQ(save(), BERTH_OK);

  Instance other;
  EXPECT_THAT(resume(other), failsWith(BERTH_MISSING_TENSOR, "load the frozen weights first"));
  other.write("table", Table{1, 2, 3, 5});
  EXPECT_THAT(resume(other), failsWith(BERTH_FILE_ERROR, "other frozen weights: its 'table'"));
  EXPECT_EQ(other.read<float>("w"), 1);
  EXPECT_EQ(berth_model_metadata(other, "epoch"), nullptr);

  other.write("table", table);
  ASSERT_EQ(resume(other), BERTH_OK) << berth_last_error();
  EXPECT_EQ(other.read<float>("w"), 7);
  EXPECT_EQ(other.read<float>("w.grad"), 2);
  EXPECT_STREQ(berth_model_metadata(other, "epoch"), "\"3\"");
}

TEST_F(Checkpoint, ResumingRefusesWhatIsNotThisModelsWholeState) {
  model.write("table", table);
  ASSERT_EQ(save(BERTH_ROLES_WEIGHTS), BERTH_OK);
  EXPECT_THAT(resume(model), failsWith(BERTH_MISSING_TENSOR, "lacks gradient 'w.grad'"));
  store(R"({"__metadata__": {"berth.version": "1"},
            "v": {"dtype": "F32", "shape": [], "data_offsets": [0, 4]}})",
        bytesOf(5.0F));
  EXPECT_THAT(resume(model), failsWith(BERTH_FILE_ERROR, "it has 'v', which this one lacks"));
  store("{}", "");
  EXPECT_THAT(resume(model), failsWith(BERTH_FILE_ERROR, "not a checkpoint"));
}

/// A limit on the size of files stops a save halfway: as a full disk does if the signal is ignored,
/// and else by killing the process.
TEST_F(Checkpoint, AFullDiskOrAKillLeavesTheLastFileWhole) {
  berth_options options = berth_default_options();
  options.threads = 1; // The test forks.
  model = Instance(options);
  model.write("table", table);
  ASSERT_EQ(save(), BERTH_OK);
  model.write("w", 7.0F);
  auto saveHalf = [&](void (*handler)(int)) {
    std::signal(SIGXFSZ, handler);
    rlimit limit = {.rlim_cur = 2 * noiseCount, .rlim_max = 2 * noiseCount};
    setrlimit(RLIMIT_FSIZE, &limit);
    berth_status status = save();
    std::fputs(berth_last_error(), stderr);
    std::_Exit(status);
  };
  EXPECT_EXIT(saveHalf(SIG_IGN), ::testing::ExitedWithCode(BERTH_FILE_ERROR), "cannot write");
  EXPECT_EQ(fileCount(), 1);
  EXPECT_EXIT(saveHalf([](int) { std::raise(SIGKILL); }), ::testing::KilledBySignal(SIGKILL), "");
  EXPECT_EQ(fileCount(), 2);
  ASSERT_EQ(resume(model), BERTH_OK);
  EXPECT_EQ(model.read<float>("w"), 1);

  // The next save takes over what the killed one left, even though it is shorter.
  std::filesystem::remove(path);
  ASSERT_EQ(save(BERTH_ROLE_TRAINABLE), BERTH_OK);
  EXPECT_EQ(fileCount(), 1);
  EXPECT_EQ(load(BERTH_ROLE_TRAINABLE), BERTH_OK);
}

TEST_F(Checkpoint, TwoWritersDoNotShareATemporary) {
  runtime::AtomicFile slow;
  ASSERT_TRUE(slow.open(path.c_str()).ok() && slow.append("slow", 4).ok());
  ASSERT_EQ(save(BERTH_ROLE_TRAINABLE), BERTH_OK);
  EXPECT_EQ(load(BERTH_ROLE_TRAINABLE), BERTH_OK);
  ASSERT_TRUE(slow.commit().ok());
  EXPECT_EQ(std::filesystem::file_size(path), 4);
}

TEST_F(Checkpoint, ShardsLoadByTheirIndexOrFolder) {
  storeShards();
  for (const auto &source : {path, folder}) {
    Instance other;
    ASSERT_EQ(berth_model_load(other, source.c_str(), BERTH_ROLES_WEIGHTS, BERTH_LOAD_PARTIAL),
              BERTH_OK);
    EXPECT_EQ(other.read<Table>("table"), table);
    EXPECT_EQ(other.read<float>("w"), 5);
  }
}

TEST_F(Checkpoint, ShardsMustBeWhereTheIndexSays) {
  for (auto [shard, message] : {std::pair("a.safetensors", "puts 'w' in 'a.safetensors'"),
                                std::pair("c.safetensors", "c.safetensors': No such file"),
                                std::pair("../b.safetensors", "not the name of a file beside it"),
                                std::pair("\"", "not a valid index")}) {
    storeShards(shard);
    EXPECT_THAT(load(BERTH_ROLES_WEIGHTS), failsWith(BERTH_FILE_ERROR, message));
  }
  std::filesystem::remove(std::exchange(path, folder));
  EXPECT_THAT(load(BERTH_ROLES_WEIGHTS), failsWith(BERTH_FILE_ERROR, "name one of them"));
}

TEST_F(Checkpoint, ATensorMayLiePast4GiBInItsFile) {
  store(R"({"hole": {"dtype": "I8", "shape": [4294967304], "data_offsets": [0, 4294967304]},
    "table": {"dtype": "F32", "shape": [4], "data_offsets": [4294967304, 4294967320]}})",
        "");
  std::filesystem::resize_file(path, std::filesystem::file_size(path) + 4294967304);
  std::ofstream(path, std::ios::app | std::ios::binary) << bytesOf(table);
  ASSERT_EQ(load(BERTH_ROLE_FROZEN, BERTH_LOAD_IGNORE_EXTRA), BERTH_OK) << berth_last_error();
  EXPECT_EQ(model.read<Table>("table"), table);
}

TEST_F(Checkpoint, MappedWeightsAreTheFilesPagesUnlessMisaligned) {
  std::string json = R"({"head": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]}})";
  for (size_t headerBytes : {80, 81}) {
    json.resize(headerBytes, ' ');
    store(json, bytesOf(table));
    berth_options options = berth_default_options();
    options.external_roles = BERTH_ROLE_FROZEN;
    Instance other(options);
    ASSERT_EQ(berth_model_map(other, path.c_str(), BERTH_LOAD_ALL), BERTH_OK) << berth_last_error();
    std::string maps;
    std::getline(std::ifstream("/proc/self/maps"), maps, '\0');
    EXPECT_EQ(maps.find(path) != std::string::npos, headerBytes == 80);

    other.write("train.index", int64_t{2});
    ASSERT_EQ(berth_model_run(other, "train"), BERTH_OK);
    EXPECT_EQ(other.read<float>("train.loss"), 3);
    other.write("table", Table{});
    ASSERT_EQ(load(BERTH_ROLE_FROZEN), BERTH_OK);
    EXPECT_EQ(model.read<Table>("table"), table) << "a write reached the file";
  }
  EXPECT_THAT(berth_model_map(model, path.c_str(), BERTH_LOAD_ALL),
              failsWith(BERTH_INVALID_ARGUMENT, "external_roles"));
}

TEST_F(Checkpoint, MappingRefusesAnExtraTensorUnlessAllowed) {
  store(R"({"table": {"dtype": "F32", "shape": [4], "data_offsets": [0, 16]},
    "stray": {"dtype": "F32", "shape": [4], "data_offsets": [16, 32]}})",
        bytesOf(table) + bytesOf(table));
  berth_options options = berth_default_options();
  options.external_roles = BERTH_ROLE_FROZEN;
  Instance other(options);
  EXPECT_THAT(berth_model_map(other, path.c_str(), BERTH_LOAD_ALL),
              failsWith(BERTH_FILE_ERROR, "holds 'stray', which the model lacks"));
  EXPECT_THAT(berth_model_map(other, path.c_str(), 8),
              failsWith(BERTH_INVALID_ARGUMENT, "not a berth_load_mode"));
  ASSERT_EQ(berth_model_map(other, path.c_str(), BERTH_LOAD_IGNORE_EXTRA), BERTH_OK);
  EXPECT_EQ(other.read<Table>("table"), table);
}

} // namespace
} // namespace berth::testing
