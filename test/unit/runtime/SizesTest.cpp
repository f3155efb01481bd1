// The C calls for sizes, on a program that is written by hand:
//
//   copy: y[batch * length] = x[batch, length]; it also takes shifted[batch, 2 * length - 1]

#include "runtime/abi/Program.h"
#include "runtime/cpu/Device.h"
#include "test/unit/runtime/TestProgram.h"

using namespace berth::runtime;
using testing::ElementsAre;

namespace berth::testing {
namespace {

enum : uint8_t { Batch, Length };
enum : uint8_t { Shifted, X, Y };

void copy(Device &, void *const *arguments) {
  const auto *sizes = static_cast<const int64_t *>(arguments[2]);
  std::copy_n(static_cast<const float *>(arguments[0]), sizes[Batch] * sizes[Length],
              static_cast<float *>(arguments[1]));
}

void measureShifted(const int64_t *sizes, int64_t *shape) {
  shape[0] = sizes[Batch];
  shape[1] = (2 * sizes[Length]) - 1;
}
void measureX(const int64_t *sizes, int64_t *shape) { std::copy_n(sizes, 2, shape); }
void measureY(const int64_t *sizes, int64_t *shape) { shape[0] = sizes[Batch] * sizes[Length]; }

constexpr berth_size_info sizes[] = {{"batch", 1, 4}, {"length", 2, 8}};
constexpr int64_t bounds[][2] = {{4, 15}, {4, 8}, {32}};
constexpr const char *axes[][2] = {
    {"batch", "length * 2 - 1"}, {"batch", "length"}, {"batch * length"}};

constexpr Binding varying(size_t index, const char *name, berth_role role, size_t rank,
                          void (*measure)(const int64_t *, int64_t *)) {
  size_t bytes = sizeof(float) * bounds[index][0] * (rank == 2 ? bounds[index][1] : 1);
  const char *slot = name + std::string_view("copy.").size();
  return {
      {name, role, BERTH_F32, rank, bounds[index], bytes, 0, {}, 0, {}, slot, -1, axes[index], {}},
      {},
      -1,
      measure,
      0b11};
}

constexpr Binding bindings[] = {
    varying(Shifted, "copy.shifted", BERTH_ROLE_INPUT, 2, measureShifted),
    varying(X, "copy.x", BERTH_ROLE_INPUT, 2, measureX),
    varying(Y, "copy.y", BERTH_ROLE_OUTPUT, 1, measureY)};
constexpr Name names[] = {{"copy.shifted", Shifted}, {"copy.x", X}, {"copy.y", Y}};
constexpr const berth_tensor_info *inputs[] = {&bindings[Shifted].info, &bindings[X].info};
constexpr const berth_tensor_info *outputs[] = {&bindings[Y].info};
constexpr Launch launches[] = {{.kernel = copy, .argumentCount = 3, .varies = true}};
constexpr Address arguments[] = {{X, 0}, {Y, 0}, {Address::sizes, 0}};
constexpr uint32_t reads[] = {X};
constexpr uint32_t writes[] = {Y};
constexpr Entry entries[] = {{{"copy", BERTH_ENTRY_EVALUATE, 2, inputs, 1, outputs},
                              launches,
                              arguments,
                              {},
                              reads,
                              writes}};
constexpr berth_program program = {.target = BERTH_TARGET_CPU,
                                   .backend = &cpu::backend,
                                   .threads = 1,
                                   .alignment = 64,
                                   .arenaBytes = 0,
                                   .bindings = bindings,
                                   .names = names,
                                   .entries = entries,
                                   .sizes = sizes};

using Four = std::array<float, 4>;
using Pair = std::array<int64_t, 2>;

Instance create(berth_roles externalRoles = 0) {
  berth_options options = berth_default_options();
  options.external_roles = externalRoles;
  return Instance(options, &program);
}

Pair shapeOfX(const Instance &model) {
  Pair shape = {};
  EXPECT_EQ(berth_model_shape(model, "copy.x", shape.data(), nullptr), BERTH_OK);
  return shape;
}

berth_status setShape(const Instance &model, const char *input, Pair shape) {
  berth_input_shape wanted = {input, shape.size(), shape.data()};
  return berth_model_set_shapes(model, "copy", &wanted, 1);
}

TEST(Sizes, AreListedAndStartAtTheirBounds) {
  EXPECT_STREQ(berth_program_size(&program, Length)->name, "length");
  EXPECT_EQ(berth_program_size(&program, 2), nullptr);
  EXPECT_EQ(berth_program_size(testProgram(), 0), nullptr);
  EXPECT_THAT(shapeOfX(create()), ElementsAre(4, 8));
}

TEST(Sizes, TensorsAreDenseAtThoseThatAreSet) {
  Instance model = create();
  ASSERT_EQ(setShape(model, "x", {2, 2}), BERTH_OK);
  size_t bytes = 0;
  EXPECT_EQ(berth_model_shape(model, "copy.y", nullptr, &bytes), BERTH_OK);
  EXPECT_EQ(bytes, sizeof(Four));
  model.write("copy.x", Four{1, 2, 3, 4});
  ASSERT_EQ(berth_model_run(model, "copy"), BERTH_OK);
  EXPECT_THAT(model.read<Four>("copy.y"), ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(berth_model_write(model, "copy.x", &bytes, sizeof bytes),
              failsWith(BERTH_INVALID_ARGUMENT,
                        "is F32[2, 2] at the sizes that are set, which takes 16 bytes, not 8"));
}

TEST(Sizes, OneOutOfRangeNamesBothNumbersAndChangesNothing) {
  Instance model = create();
  ASSERT_EQ(setShape(model, "x", {2, 2}), BERTH_OK);
  model.write("copy.x", Four{1, 2, 3, 4});
  EXPECT_THAT(berth_model_set_size(model, "batch", 5),
              failsWith(BERTH_INVALID_ARGUMENT, "'batch' is 5, but was planned from 1 up to 4"));
  EXPECT_THAT(berth_model_set_size(model, "length", 1),
              failsWith(BERTH_INVALID_ARGUMENT, "'length' is 1, but was planned from 2 up to 8"));
  EXPECT_THAT(setShape(model, "x", {3, 9}),
              failsWith(BERTH_INVALID_ARGUMENT, "'length' is 9, but was planned from 2 up to 8"));
  EXPECT_THAT(shapeOfX(model), ElementsAre(2, 2));
  EXPECT_THAT(model.read<Four>("copy.x"), ElementsAre(1, 2, 3, 4));
}

TEST(Sizes, FollowFromAnAxisThatIsNoPlainName) {
  Instance model = create();
  ASSERT_EQ(setShape(model, "shifted", {3, 9}), BERTH_OK);
  EXPECT_THAT(shapeOfX(model), ElementsAre(3, 5));
  EXPECT_THAT(setShape(model, "shifted", {1, 8}),
              failsWith(BERTH_INVALID_ARGUMENT, "input 'shifted' is [1, 8], but its type "
                                                "F32[batch, length * 2 - 1] makes it [1, 9] here"));
  EXPECT_THAT(setShape(model, "shifted", {1, 17}),
              failsWith(BERTH_INVALID_ARGUMENT, "is [1, 17], but its type F32[batch, length * 2 - "
                                                "1] makes it [1, 15] here"));
  EXPECT_THAT(shapeOfX(model), ElementsAre(3, 5));
}

TEST(Sizes, InputsMustAgreeOnThem) {
  Instance model = create();
  Pair x = {2, 3};
  Pair shifted = {2, 5};
  berth_input_shape shapes[] = {{"x", 2, x.data()}, {"shifted", 2, shifted.data()}};
  const berth_entry_info *entry = nullptr;
  EXPECT_EQ(berth_program_find_entry(&program, BERTH_ENTRY_EVALUATE, shapes, 2, &entry), BERTH_OK);
  EXPECT_EQ(berth_model_set_shapes(model, "copy", shapes, 2), BERTH_OK);
  shifted[0] = 3;
  EXPECT_THAT(berth_program_find_entry(&program, BERTH_ENTRY_EVALUATE, shapes, 2, &entry),
              failsWith(BERTH_INVALID_ARGUMENT, "no entry was planned"));
  EXPECT_THAT(berth_model_set_shapes(model, "copy", shapes, 2),
              failsWith(BERTH_INVALID_ARGUMENT, "input 'shifted' is [3, 5]"));
}

TEST(Sizes, RefuseWhatTheProgramLacks) {
  Instance model = create();
  EXPECT_THAT(berth_model_set_size(model, "width", 1),
              failsWith(BERTH_INVALID_ARGUMENT, "no size named 'width'"));
  EXPECT_THAT(setShape(model, "z", {1, 2}),
              failsWith(BERTH_INVALID_ARGUMENT, "'copy' has no input 'z'"));
  EXPECT_THAT(setShape(model, nullptr, {1, 2}), failsWith(BERTH_INVALID_ARGUMENT, "is null"));
  EXPECT_THAT(berth_model_set_size(model, nullptr, 1), failsWith(BERTH_INVALID_ARGUMENT, "null"));
  EXPECT_THAT(berth_model_set_shapes(model, "copy", nullptr, 1),
              failsWith(BERTH_INVALID_ARGUMENT, "null"));
  EXPECT_THAT(berth_model_set_shapes(model, "paste", nullptr, 0),
              failsWith(BERTH_INVALID_ARGUMENT, "no entry named 'paste'"));
  EXPECT_THAT(berth_model_shape(model, "z", nullptr, nullptr),
              failsWith(BERTH_INVALID_ARGUMENT, "no tensor named 'z'"));
}

TEST(Sizes, OnlyANewValueDropsTheTensorsThatHaveIt) {
  Instance model = create();
  ASSERT_EQ(setShape(model, "x", {2, 2}), BERTH_OK);
  model.write("copy.x", Four{});
  ASSERT_EQ(berth_model_set_size(model, "batch", 2), BERTH_OK);
  EXPECT_EQ(berth_model_run(model, "copy"), BERTH_OK);
  ASSERT_EQ(berth_model_set_size(model, "batch", 1), BERTH_OK);
  EXPECT_THAT(berth_model_run(model, "copy"), failsWith(BERTH_MISSING_TENSOR, "has no value"));
}

TEST(Sizes, StorageThatMayBeTooSmallIsUnbound) {
  Instance model = create(BERTH_ROLE_INPUT);
  Four x = {1, 2, 3, 4};
  ASSERT_EQ(setShape(model, "x", {2, 2}), BERTH_OK);
  ASSERT_EQ(berth_model_bind(model, "copy.x", x.data(), sizeof x), BERTH_OK);
  EXPECT_EQ(berth_model_run(model, "copy"), BERTH_OK);
  ASSERT_EQ(berth_model_set_size(model, "length", 8), BERTH_OK);
  EXPECT_THAT(berth_model_run(model, "copy"), failsWith(BERTH_MISSING_TENSOR, "no storage"));
}

using SizesInFiles = FileTest;

TEST_F(SizesInFiles, AreThoseThatAreSet) {
  Instance model = create();
  ASSERT_EQ(setShape(model, "x", {2, 2}), BERTH_OK);
  model.write("copy.x", Four{1, 2, 3, 4});
  model.write("copy.shifted", std::array<float, 6>{});
  ASSERT_EQ(berth_model_save(model, path.c_str(), BERTH_ROLE_INPUT), BERTH_OK);

  Instance other = create();
  EXPECT_THAT(berth_model_load(other, path.c_str(), BERTH_ROLE_INPUT, BERTH_LOAD_ALL),
              failsWith(BERTH_FILE_ERROR, "as F32[2, 3], but the model needs F32[4, 15] at the "
                                          "sizes that are set"));
  ASSERT_EQ(setShape(other, "x", {2, 2}), BERTH_OK);
  ASSERT_EQ(berth_model_load(other, path.c_str(), BERTH_ROLE_INPUT, BERTH_LOAD_ALL), BERTH_OK);
  EXPECT_THAT(other.read<Four>("copy.x"), ElementsAre(1, 2, 3, 4));
}

} // namespace
} // namespace berth::testing
