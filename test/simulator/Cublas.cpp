// cuBLAS's handle and its three forms of product.

#include "test/simulator/Products.h"

struct cublasContext { // NOLINT(readability-identifier-naming): NVIDIA's name.
  cudaStream_t stream = nullptr;
  char *workspace = nullptr;
  size_t workspaceBytes = 0;
  cublasMath_t mode = CUBLAS_DEFAULT_MATH;
};

using namespace berth::simulator;

/// Without a workspace of ours, cuBLAS would use memory that the plan knows nothing of.
static cublasStatus_t configure(Product &product, const cublasContext &context) {
  product.roundsParts = context.mode != CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION;
  product.workspace = context.workspace;
  product.workspaceBytes = context.workspaceBytes;
  return context.workspaceBytes < 16 << 10
             ? reject(CUBLAS_STATUS_ALLOC_FAILED, "the workspace is unset, or under 16 KiB")
             : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasCreate(cublasHandle_t *handle) {
  if (cudaError_t error = refuseDuringCapture("a cuBLAS handle is created during a capture"))
    return reject(CUBLAS_STATUS_NOT_INITIALIZED, cudaGetErrorString(error));
  if (freeBytes() < machine().libraryBytes)
    return reject(CUBLAS_STATUS_ALLOC_FAILED, "out of memory");
  *handle = new cublasContext;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  delete handle;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  *handle = {.stream = stream, .mode = handle->mode}; // cuBLAS, too, forgets the workspace.
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetMathMode(cublasHandle_t handle, cublasMath_t mode) {
  handle->mode = mode;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasSetWorkspace(cublasHandle_t handle, void *workspace, size_t bytes) {
  if (!isWorkspace(workspace, bytes))
    return reject(CUBLAS_STATUS_INVALID_VALUE,
                  "the workspace must be device memory, aligned to 256 bytes");
  handle->workspace = static_cast<char *>(workspace);
  handle->workspaceBytes = bytes;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t transa,
                            cublasOperation_t transb, int m, int n, int k, const void *alpha,
                            const void *a, cudaDataType aType, int lda, const void *b,
                            cudaDataType bType, int ldb, const void *beta, void *c,
                            cudaDataType cType, int ldc, cublasComputeType_t computeType,
                            cublasGemmAlgo_t algo) {
  return cublasGemmStridedBatchedEx(handle, transa, transb, m, n, k, alpha, a, aType, lda, 0, b,
                                    bType, ldb, 0, beta, c, cType, ldc, 0, 1, computeType, algo);
}

cublasStatus_t cublasGemmStridedBatchedEx(
    cublasHandle_t handle, cublasOperation_t transa, cublasOperation_t transb, int m, int n, int k,
    const void *alpha, const void *a, cudaDataType aType, int lda, long long strideA, const void *b,
    cudaDataType bType, int ldb, long long strideB, const void *beta, void *c, cudaDataType cType,
    int ldc, long long strideC, int batchCount, cublasComputeType_t computeType,
    cublasGemmAlgo_t /*algo*/) {
  Bookkeeping own;
  Product product;
  if (cublasStatus_t status = setScalars(product, aType, bType, cType, computeType, alpha, beta))
    return status;
  if (cublasStatus_t status = configure(product, *handle))
    return status;
  product.a = Matrices::strided(a, aType, transa, m, k, lda, strideA, batchCount);
  product.b = Matrices::strided(b, bType, transb, k, n, ldb, strideB, batchCount);
  product.c = product.d = Matrices::strided(c, cType, CUBLAS_OP_N, m, n, ldc, strideC, batchCount);
  return product.queue(handle->stream);
}

/// The tables lie on the device, so what they hold can be checked only when the product runs.
cublasStatus_t cublasGemmBatchedEx(cublasHandle_t handle, cublasOperation_t transa,
                                   cublasOperation_t transb, int m, int n, int k, const void *alpha,
                                   const void *const *a, cudaDataType aType, int lda,
                                   const void *const *b, cudaDataType bType, int ldb,
                                   const void *beta, void *const *c, cudaDataType cType, int ldc,
                                   int batchCount, cublasComputeType_t computeType,
                                   cublasGemmAlgo_t /*algo*/) {
  Bookkeeping own;
  Product product;
  if (cublasStatus_t status = setScalars(product, aType, bType, cType, computeType, alpha, beta))
    return status;
  if (cublasStatus_t status = configure(product, *handle))
    return status;
  for (const auto *table : {a, b, static_cast<const void *const *>(c)}) {
    const auto *begin = reinterpret_cast<const char *>(table);
    size_t bytes = batchCount * sizeof(void *);
    if (reinterpret_cast<uintptr_t>(begin) % 16 != 0)
      return reject(CUBLAS_STATUS_INVALID_VALUE, "a table of addresses is not aligned to 16 bytes");
    if (!isDeviceRange(begin, bytes) ||
        (begin < product.workspace + product.workspaceBytes && product.workspace < begin + bytes))
      return reject(CUBLAS_STATUS_INVALID_VALUE,
                    "a table of addresses must be device memory, apart from the workspace");
  }
  return queueBlas(handle->stream, [=, listed = product]() mutable -> Outcome {
    bool aligned = true;
    auto list = [&](const void *const *table, Matrices matrices) {
      matrices.starts.clear();
      for (int batch = 0; batch < batchCount; ++batch) {
        aligned &= reinterpret_cast<uintptr_t>(table[batch]) % 16 == 0;
        matrices.starts.push_back(static_cast<const char *>(table[batch]));
      }
      return matrices;
    };
    listed.a = list(a, Matrices::strided(nullptr, aType, transa, m, k, lda));
    listed.b = list(b, Matrices::strided(nullptr, bType, transb, k, n, ldb));
    listed.c = listed.d = list(c, Matrices::strided(nullptr, cType, CUBLAS_OP_N, m, n, ldc));
    if (!aligned)
      return {cudaErrorMisalignedAddress, "a listed matrix is not aligned to 16 bytes"};
    const char *reason = listed.objection();
    return reason ? Outcome{cudaErrorIllegalAddress, reason} : listed.compute();
  });
}
