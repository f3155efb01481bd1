// Plants each misuse of cuBLAS, cuBLASLt and cuDNN that the simulator should catch.

#include "test/simulator/Machine.h"

#include <cublasLt.h>
#include <cudnn.h>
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
        handle, CUBLAS_OP_N, CUBLAS_OP_N, 2, 2, 2, &one, table, CUDA_R_32F, 2, table + 1,
        CUDA_R_32F, 2, &one, table + 2, CUDA_R_32F, 2, 1, compute, CUBLAS_GEMM_DEFAULT));
  };
  void *addresses[] = {a, b, c};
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
  addresses[1] = b + 1;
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

using SimulatedCudnnTest = CublasTest;

TEST_F(SimulatedCudnnTest, RejectsEachMisuse) {
  cudnnHandle_t cudnn = nullptr;
  cudnnTensorDescriptor_t image = nullptr;
  cudnnFilterDescriptor_t filter = nullptr;
  cudnnConvolutionDescriptor_t operation = nullptr;
  cudnnCreate(&cudnn);
  cudnnCreateTensorDescriptor(&image);
  cudnnCreateFilterDescriptor(&filter);
  cudnnCreateConvolutionDescriptor(&operation);
  cudnnSetTensor4dDescriptor(image, CUDNN_TENSOR_NHWC, CUDNN_DATA_FLOAT, 1, 2, 4, 4);

  constexpr int racy = 1;
  constexpr int sound = 3;
  auto convolve = [&](int padding, int algorithm, size_t bytes,
                      cudnnTensorFormat_t format = CUDNN_TENSOR_NHWC) {
    float one = 1;
    cudnnSetFilter4dDescriptor(filter, CUDNN_DATA_FLOAT, format, 2, 2, 3, 3);
    cudnnSetConvolution2dDescriptor(operation, padding, padding, 1, 1, 1, 1,
                                    CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT);
    return std::string(cudnnGetErrorString(cudnnConvolutionForward(
        cudnn, &one, image, a, filter, b, operation,
        static_cast<cudnnConvolutionFwdAlgo_t>(algorithm), workspace, bytes, &one, image, c)));
  };
  EXPECT_EQ(convolve(1, sound, 1024), "success");
  EXPECT_THAT(convolve(0, sound, 1024), HasSubstr("do not agree"));
  EXPECT_THAT(convolve(1, racy, 1024), HasSubstr("not deterministic"));
  EXPECT_THAT(convolve(1, sound, 1023), HasSubstr("smaller than the algorithm needs"));
  EXPECT_THAT(convolve(1, sound, 1024, CUDNN_TENSOR_NCHW), HasSubstr("channels last"));
  ++c;
  EXPECT_THAT(convolve(1, sound, 1024), HasSubstr("misaligned"));
  c = workspace;
  EXPECT_THAT(convolve(1, sound, 1024), HasSubstr("overlaps the workspace"));

  cudnnDestroyConvolutionDescriptor(operation);
  cudnnDestroyFilterDescriptor(filter);
  cudnnDestroyTensorDescriptor(image);
  cudnnDestroy(cudnn);
}

} // namespace
} // namespace berth::simulator
