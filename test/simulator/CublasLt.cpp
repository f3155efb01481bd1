// cuBLASLt's product. Its heuristic picks an algorithm that leans on all that it was promised.

#include "test/simulator/Products.h"

#include <cublasLt.h>

using namespace berth::simulator;

template <typename T>
static cublasStatus_t assign(T &attribute, const void *value, size_t bytes) {
  if (bytes != sizeof attribute)
    return reject(CUBLAS_STATUS_INVALID_VALUE, "an attribute has the wrong size");
  std::memcpy(static_cast<void *>(&attribute), value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatrixLayoutInit(cublasLtMatrixLayout_t layout, cudaDataType type,
                                        uint64_t rows, uint64_t columns, int64_t leading) {
  *layout = {type, static_cast<int64_t>(rows), static_cast<int64_t>(columns), leading};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescInit(cublasLtMatmulDesc_t operation,
                                      cublasComputeType_t computeType, cudaDataType scaleType) {
  *operation = {computeType, scaleType, CUBLAS_OP_N, CUBLAS_OP_N, CUBLASLT_EPILOGUE_DEFAULT,
                nullptr};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t operation,
                                              cublasLtMatmulDescAttributes_t name,
                                              const void *value, size_t bytes) {
  switch (name) {
  case CUBLASLT_MATMUL_DESC_TRANSA:
    return assign(operation->transa, value, bytes);
  case CUBLASLT_MATMUL_DESC_TRANSB:
    return assign(operation->transb, value, bytes);
  case CUBLASLT_MATMUL_DESC_EPILOGUE:
    return assign(operation->epilogue, value, bytes);
  case CUBLASLT_MATMUL_DESC_BIAS_POINTER:
    return assign(operation->bias, value, bytes);
  }
  return reject(CUBLAS_STATUS_INVALID_VALUE, "there is no such attribute");
}

cublasStatus_t cublasLtMatmulPreferenceInit(cublasLtMatmulPreference_t preference) {
  *preference = {0, {256, 256, 256, 256}, CUBLASLT_REDUCTION_SCHEME_MASK};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t name,
                                                    const void *value, size_t bytes) {
  if (name == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference->workspaceBytes, value, bytes);
  if (name == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference->reductions, value, bytes);
  return assign(preference->alignments[name - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES], value,
                bytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t, cublasLtMatmulDesc_t, cublasLtMatrixLayout_t, cublasLtMatrixLayout_t,
    cublasLtMatrixLayout_t, cublasLtMatrixLayout_t, cublasLtMatmulPreference_t preference,
    int /*requested*/, cublasLtMatmulHeuristicResult_t *results, int *found) {
  *found = machine().hasAlgorithms ? 1 : 0;
  if (*found == 0)
    return reject(CUBLAS_STATUS_NOT_SUPPORTED, "no algorithm fits");
  results[0] = {{*preference}, preference->workspaceBytes, CUBLAS_STATUS_SUCCESS};
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t, cublasLtMatmulDesc_t operation, const void *alpha,
                              const void *a, cublasLtMatrixLayout_t aLayout, const void *b,
                              cublasLtMatrixLayout_t bLayout, const void *beta, const void *c,
                              cublasLtMatrixLayout_t cLayout, void *d,
                              cublasLtMatrixLayout_t dLayout, const cublasLtMatmulAlgo_t *algo,
                              void *workspace, size_t workspaceBytes, cudaStream_t stream) {
  Bookkeeping own;
  Product product;
  if (cublasStatus_t status = setScalars(product, aLayout->type, bLayout->type, cLayout->type,
                                         operation->computeType, alpha, beta))
    return status;
  if (dLayout->type != cLayout->type || operation->scaleType != CUDA_R_32F)
    return reject(CUBLAS_STATUS_NOT_SUPPORTED, "the types do not go with each other and f32 sums");
  product.roundsParts = (algo->needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) != 0;
  if (workspaceBytes < algo->needs.workspaceBytes || !isWorkspace(workspace, workspaceBytes))
    return reject(CUBLAS_STATUS_INVALID_VALUE,
                  "the workspace is misaligned, or smaller than the algorithm needs");
  if (!machine().keepsPromises)
    return reject(CUBLAS_STATUS_NOT_SUPPORTED, "the algorithm does not work after all");
  const void *addresses[] = {a, b, c, d};
  for (size_t i = 0; i < std::size(addresses); ++i)
    if (reinterpret_cast<uintptr_t>(addresses[i]) % algo->needs.alignments[i] != 0)
      return reject(CUBLAS_STATUS_NOT_SUPPORTED, "a matrix is less aligned than was promised");

  auto stored = [](const void *data, cublasLtMatrixLayout_t layout, cublasOperation_t how) {
    return Matrices{layout->type,    {static_cast<const char *>(data)},
                    layout->rows,    layout->columns,
                    layout->leading, how == CUBLAS_OP_T};
  };
  auto sizes = [](const Matrices &x) {
    return x.transposed ? std::pair(x.columns, x.rows) : std::pair(x.rows, x.columns);
  };
  product.a = stored(a, aLayout, operation->transa);
  product.b = stored(b, bLayout, operation->transb);
  product.c = stored(c, cLayout, CUBLAS_OP_N);
  product.d = stored(d, dLayout, CUBLAS_OP_N);
  std::pair result(sizes(product.a).first, sizes(product.b).second);
  if (sizes(product.a).second != sizes(product.b).first || sizes(product.c) != result ||
      sizes(product.d) != result)
    return reject(CUBLAS_STATUS_INVALID_VALUE, "the sizes of the matrices do not agree");
  if (operation->epilogue == CUBLASLT_EPILOGUE_BIAS)
    product.bias = operation->bias;
  product.workspace = static_cast<char *>(workspace);
  product.workspaceBytes = workspaceBytes;
  return product.queue(stream);
}
