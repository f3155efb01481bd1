// Plants each misuse of cuBLAS, cuBLASLt and cuDNN that the simulator should catch.

#include "test/simulator/Machine.h"

#include <cublasLt.h>
#include <cudnn_frontend.h>
#include <gmock/gmock.h>

#include <numeric>

namespace berth::simulator {
namespace {

using testing::HasSubstr;

class CublasTest : public testing::Test {
protected:
  static constexpr size_t workspaceBytes = 16 << 10;

  void SetUp() override {
    reset();
    ASSERT_EQ(cudaMalloc(&a, 256 * sizeof(float)), cudaSuccess);
    ASSERT_EQ(cudaMalloc(&workspace, 2 * workspaceBytes), cudaSuccess);
    ASSERT_EQ(cublasCreate(&handle), CUBLAS_STATUS_SUCCESS);
    ASSERT_EQ(cublasSetWorkspace(handle, workspace, workspaceBytes), CUBLAS_STATUS_SUCCESS);
    b = a + 64;
    c = a + 128;
  }
  void TearDown() override { cublasDestroy(handle); }

  /// Two products of [2, 3] by [3, 4].
  std::string multiply() {
    float one = 1;
    float zero = 0;
    return cublasGetStatusString(cublasGemmStridedBatchedEx(
        handle, transa, CUBLAS_OP_N, 2, 4, 3, &one, a, aType, lda, 6, b, CUDA_R_32F, 3, 0, &zero, c,
        CUDA_R_32F, 2, strideC, 2, compute, CUBLAS_GEMM_DEFAULT));
  }

  cublasHandle_t handle = nullptr;
  float *a = nullptr;
  float *b = nullptr;
  float *c = nullptr;
  float *workspace = nullptr;
  cublasOperation_t transa = CUBLAS_OP_N;
  cublasComputeType_t compute = CUBLAS_COMPUTE_32F;
  cudaDataType aType = CUDA_R_32F;
  int lda = 2;
  int strideC = 8;
};

// Worked by hand, since everything else that checks our use of cuBLAS rests on this convention.
TEST_F(CublasTest, IsColumnMajor) {
  std::vector<float> host(128);
  std::iota(host.begin(), host.begin() + 12, 1.0F);
  std::iota(host.begin() + 64, host.begin() + 76, 1.0F);
  cudaMemcpyAsync(a, host.data(), 128 * sizeof(float), cudaMemcpyHostToDevice);
  ASSERT_EQ(multiply(), "success");
  cudaMemcpyAsync(host.data(), c, 16 * sizeof(float), cudaMemcpyDeviceToHost);
  ASSERT_EQ(cudaStreamSynchronize(nullptr), cudaSuccess);
  EXPECT_EQ(host[0], 1 * 1 + 3 * 2 + 5 * 3);
  EXPECT_EQ(host[1], 2 * 1 + 4 * 2 + 6 * 3);
  EXPECT_EQ(host[2], 1 * 4 + 3 * 5 + 5 * 6);
  EXPECT_EQ(host[8], 7 * 1 + 9 * 2 + 11 * 3);
}

TEST_F(CublasTest, RejectsALeadingDimensionThatSuitsOnlyTheTranspose) {
  transa = CUBLAS_OP_T;
  EXPECT_THAT(multiply(), HasSubstr("leading dimension"));
  lda = 3;
  EXPECT_EQ(multiply(), "success");
}

TEST_F(CublasTest, RejectsFactorsOfTwoTypes) {
  aType = CUDA_R_16BF;
  EXPECT_THAT(multiply(), HasSubstr("types do not go"));
}

TEST_F(CublasTest, RejectsMatricesOutsideAnAllocation) {
  c = a + 256 - 15;
  EXPECT_THAT(multiply(), HasSubstr("outside device memory"));
}

TEST_F(CublasTest, RejectsOverlaps) {
  strideC = 7;
  EXPECT_THAT(multiply(), HasSubstr("a result overlaps"));
  strideC = 8;
  c = b + 11;
  EXPECT_THAT(multiply(), HasSubstr("a result overlaps"));
  c = workspace;
  EXPECT_THAT(multiply(), HasSubstr("overlaps the workspace"));
}

TEST_F(CublasTest, RejectsTypesThatDoNotGoTogether) {
  compute = CUBLAS_COMPUTE_64F;
  EXPECT_THAT(multiply(), HasSubstr("types"));
}

TEST_F(CublasTest, NeedsAnAlignedWorkspaceSetAfterTheStream) {
  EXPECT_EQ(cublasSetWorkspace(handle, workspace + 4, workspaceBytes), CUBLAS_STATUS_INVALID_VALUE);
  cublasSetWorkspace(handle, workspace, workspaceBytes - 1);
  EXPECT_THAT(multiply(), HasSubstr("16 KiB"));
  cublasSetWorkspace(handle, workspace, workspaceBytes);
  cublasSetStream(handle, nullptr);
  EXPECT_THAT(multiply(), HasSubstr("unset"));
}

TEST_F(CublasTest, ChecksATableOfAddressesAndWhatItHolds) {
  float one = 1;
  auto listed = [&](void *const *table) {
    return cublasGetStatusString(cublasGemmBatchedEx(
        handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, table, CUDA_R_32F, 2, table + 2,
        CUDA_R_32F, 2, &one, table + 4, CUDA_R_32F, 2, 1, compute, CUBLAS_GEMM_DEFAULT));
  };
  alignas(16) void *addresses[] = {a, nullptr, b, nullptr, c};
  auto **table = reinterpret_cast<void **>(c + 64);
  auto outcome = [&] {
    cudaMemcpyAsync(static_cast<void *>(table), static_cast<void *>(addresses), sizeof addresses,
                    cudaMemcpyHostToDevice);
    EXPECT_STREQ(listed(table), "success");
    return cudaStreamSynchronize(nullptr);
  };
  EXPECT_THAT(listed(addresses), HasSubstr("must be device memory"));
  EXPECT_THAT(listed(reinterpret_cast<void **>(workspace)), HasSubstr("apart from the workspace"));
  EXPECT_EQ(outcome(), cudaSuccess);
  EXPECT_THAT(listed(table + 1), HasSubstr("not aligned to 16 bytes"));
  addresses[2] = b + 1;
  EXPECT_EQ(outcome(), cudaErrorMisalignedAddress);
}

class CublasLtTest : public CublasTest {
protected:
  /// [2, 3] by [depth, 4], with an algorithm that was chosen for aligned matrices.
  std::string multiplyLt(int depth, size_t bytes) {
    cublasLtMatmulDescOpaque_t operation;
    cublasLtMatmulPreferenceOpaque_t limits;
    cublasLtMatrixLayoutOpaque_t left, right, result;
    cublasLtMatmulHeuristicResult_t best;
    int found = 0;
    float one = 1;
    cublasLtMatmulDescInit(&operation, compute, CUDA_R_32F);
    cublasLtMatmulPreferenceInit(&limits);
    cublasLtMatmulPreferenceSetAttribute(&limits, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
                                         &workspaceBytes, sizeof workspaceBytes);
    cublasLtMatrixLayoutInit(&left, CUDA_R_32F, 2, 3, 2);
    cublasLtMatrixLayoutInit(&right, CUDA_R_32F, depth, 4, depth);
    cublasLtMatrixLayoutInit(&result, CUDA_R_32F, 2, 4, 2);
    cublasLtMatmulAlgoGetHeuristic(nullptr, &operation, &left, &right, &result, &result, &limits, 1,
                                   &best, &found);
    return cublasGetStatusString(cublasLtMatmul(nullptr, &operation, &one, a, &left, b, &right,
                                                &one, c, &result, c, &result, &best.algo, workspace,
                                                bytes, nullptr));
  }
};

TEST_F(CublasLtTest, HoldsTheCallerToItsSizesAndPromises) {
  EXPECT_EQ(multiplyLt(3, workspaceBytes), "success");
  EXPECT_THAT(multiplyLt(4, workspaceBytes), HasSubstr("do not agree"));
  EXPECT_THAT(multiplyLt(3, workspaceBytes - 1), HasSubstr("smaller than the algorithm needs"));
  b += 4;
  EXPECT_THAT(multiplyLt(3, workspaceBytes), HasSubstr("less aligned"));
}

TEST_F(CublasLtTest, RejectsAnAttributeOfTheWrongSize) {
  cublasLtMatmulPreferenceOpaque_t limits;
  uint64_t alignment = 16;
  EXPECT_EQ(cublasLtMatmulPreferenceSetAttribute(
                &limits, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, &alignment, sizeof alignment),
            CUBLAS_STATUS_INVALID_VALUE);
}

/// Each test plants one misuse in a convolution or an attention that is otherwise sound.
class SimulatedCudnnTest : public CublasTest {
protected:
  using Type = cudnn_frontend::DataType_t;
  using Note = cudnn_frontend::NumericalNote_t;
  using Numbers = cudnn_frontend::graph::Numbers;

  cudnn_frontend::graph::Tensor tensor(Type type, Numbers dim, Numbers stride) {
    return graph.tensor(cudnn_frontend::graph::Tensor_attributes()
                            .set_uid(++count)
                            .set_data_type(type)
                            .set_dim(std::move(dim))
                            .set_stride(std::move(stride)));
  }

  void convolve(int64_t padding, const Numbers &filterStrides = {18, 1, 6, 2}) {
    auto image = [&] { return tensor(Type::FLOAT, {1, 2, 4, 4}, {32, 1, 8, 2}); };
    auto input = image();
    auto result = graph.conv_fprop(input, tensor(Type::FLOAT, {2, 2, 3, 3}, filterStrides),
                                   {{padding, padding}, {padding, padding}, {1, 1}, {1, 1}});
    *result = *image();
  }

  void attend(int64_t features, bool keepsStatistics = true) {
    auto rows = [&] { return tensor(Type::BFLOAT16, {1, 1, 2, features}, {32, 32, features, 1}); };
    cudnn_frontend::graph::SDPA_attributes settings;
    auto [out, statistics] =
        graph.sdpa(rows(), rows(), rows(), settings.set_generate_stats(keepsStatistics));
    *out = *rows();
    *statistics = *tensor(Type::FLOAT, {1, 1, 2, 1}, {2, 2, 1, 1});
  }

  std::string objection() {
    graph.set_io_data_type(Type::FLOAT).set_compute_data_type(Type::FLOAT);
    graph.set_intermediate_data_type(Type::FLOAT).deselect_numeric_notes(unwanted);
    std::unordered_map<int64_t, void *> addresses = {
        {1, a}, {2, b}, {3, c}, {4, c + 32}, {5, c + 64}};
    cudnnHandle_t cudnn = nullptr;
    cudnnCreate(&cudnn);
    std::string reason = graph.validate().message;
    reason = reason.empty() ? graph.check_support().message : reason;
    reason = reason.empty() ? graph.execute(cudnn, addresses, workspace).message : reason;
    cudnnDestroy(cudnn);
    EXPECT_EQ(cudaStreamSynchronize(nullptr) == cudaSuccess, reason.empty());
    breakDown({});
    graph = {};
    count = 0;
    return reason;
  }

  cudnn_frontend::graph::Graph graph;
  int64_t count = 0;
  std::vector<Note> unwanted = {Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION,
                                Note::NONDETERMINISTIC};
};

TEST_F(SimulatedCudnnTest, RejectsEachMisuseOfAConvolution) {
  convolve(1);
  EXPECT_EQ(objection(), "");
  convolve(0);
  EXPECT_THAT(objection(), HasSubstr("do not agree"));
  convolve(1, {18, 9, 3, 1});
  EXPECT_THAT(objection(), HasSubstr("channels last"));
  ++c;
  convolve(1);
  EXPECT_THAT(objection(), HasSubstr("misaligned"));
  c = workspace;
  convolve(1);
  EXPECT_THAT(objection(), HasSubstr("overlaps the workspace"));
  unwanted.pop_back();
  convolve(1);
  EXPECT_THAT(objection(), HasSubstr("not deterministic"));
}

TEST_F(SimulatedCudnnTest, RejectsEachMisuseOfAttention) {
  attend(8);
  EXPECT_EQ(objection(), "");
  attend(12);
  EXPECT_THAT(objection(), HasSubstr("multiples of 16 bytes"));
  attend(8, /*keepsStatistics=*/false);
  EXPECT_THAT(objection(), HasSubstr("must give its statistics"));
}

TEST_F(SimulatedCudnnTest, BuildingAPlanSpoilsACapture) {
  cudaStream_t stream = nullptr;
  cudaGraph_t captured = nullptr;
  cudaStreamCreate(&stream);
  cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed);
  EXPECT_FALSE(graph.build_plans().is_good());
  EXPECT_EQ(cudaStreamEndCapture(stream, &captured), cudaErrorStreamCaptureInvalidated);
  cudaStreamDestroy(stream);
}

} // namespace
} // namespace berth::simulator
