// What the stand-ins for cuBLAS and cuBLASLt share: checking and computing a product.

#pragma once

#include "test/simulator/Machine.h"

#include <cublas_v2.h>

namespace berth::simulator {

/// Keeps the reason for cublasGetStatusString.
cublasStatus_t reject(cublasStatus_t status, const char *reason);

/// A batch of column-major matrices, as they are stored.
struct Matrices {
  cudaDataType type = CUDA_R_32F;
  std::vector<const char *> starts;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t leading = 0;
  bool transposed = false;

  /// `rows` and `columns` are those of the matrix as it is multiplied.
  static Matrices strided(const void *data, cudaDataType type, cublasOperation_t operation,
                          int64_t rows, int64_t columns, int64_t leading, int64_t stride = 0,
                          int count = 1);

  int64_t elementBytes() const { return type == CUDA_R_32F ? 4 : 2; }
};

/// d = alpha * a @ b + beta * c. With a `beta` of 0, `c` is not read.
struct Product {
  float alpha = 1;
  float beta = 0;
  Matrices a, b, c, d;
  const void *bias = nullptr; ///< Added to each column, and of the result's type.
  /// Whether the parts of a split sum may be kept in the result's type, as they are by default.
  bool roundsParts = true;
  bool roundsToTf32 = false;
  char *workspace = nullptr;
  size_t workspaceBytes = 0;

  /// Null if there is none.
  const char *objection() const;
  Outcome compute() const;
  /// Checks it now, and computes it in its stream's turn.
  cublasStatus_t queue(cudaStream_t stream) const;
};

cublasStatus_t queueBlas(cudaStream_t stream, Work work);

/// Fills in the scalars, if the types are a combination that is simulated.
cublasStatus_t setScalars(Product &product, cudaDataType aType, cudaDataType bType,
                          cudaDataType cType, cublasComputeType_t computeType, const void *alpha,
                          const void *beta);

/// Keeps the 10 bits of mantissa that tensor cores do.
float roundToTf32(float x);

} // namespace berth::simulator
