// Matrix products, with the checks of NVIDIA's manual and those that it leaves to chance.

#include "test/simulator/Products.h"

#include "runtime/abi/Halves.h"

#include <algorithm>
#include <bit>

namespace berth::simulator {
namespace {

const char *lastReason = "";

struct Extent {
  const char *begin;
  const char *end;
};

Extent extentOf(const Matrices &matrices) {
  auto [lowest, highest] = std::ranges::minmax(matrices.starts);
  return {lowest, highest + ((matrices.columns - 1) * matrices.leading + matrices.rows) *
                                matrices.elementBytes()};
}

template <typename Test>
bool anyElement(const Matrices &matrices, Test test) {
  for (const char *start : matrices.starts)
    for (int64_t column = 0; column < matrices.columns; ++column)
      for (int64_t row = 0; row < matrices.rows; ++row)
        if (test(start + (column * matrices.leading + row) * matrices.elementBytes()))
          return true;
  return false;
}

/// Whether an element is written twice, or also read as another. Matrices may interleave.
bool resultOverlaps(const Product &product) {
  Extent result = extentOf(product.d);
  std::vector<bool> written(result.end - result.begin);
  auto writeTwice = [&](const char *element) {
    written[element - result.begin].flip();
    return !written[element - result.begin];
  };
  auto isWritten = [&](const char *element) {
    return element >= result.begin && element < result.end && written[element - result.begin];
  };
  auto reads = [&](const Matrices &input) {
    Extent extent = extentOf(input);
    return extent.begin < result.end && result.begin < extent.end && anyElement(input, isWritten);
  };
  bool inPlace = product.c.starts == product.d.starts && product.c.leading == product.d.leading;
  return anyElement(product.d, writeTwice) || reads(product.a) || reads(product.b) ||
         (!inPlace && reads(product.c));
}

float read(const void *data, cudaDataType type, int64_t index) {
  return type == CUDA_R_16BF  ? widen(static_cast<const Bf16 *>(data)[index])
         : type == CUDA_R_16F ? widen(static_cast<const F16 *>(data)[index])
                              : static_cast<const float *>(data)[index];
}

void write(void *data, cudaDataType type, int64_t index, float x) {
  if (type == CUDA_R_16BF)
    static_cast<Bf16 *>(data)[index] = toBf16(x);
  else if (type == CUDA_R_16F)
    static_cast<F16 *>(data)[index] = toF16(x);
  else
    static_cast<float *>(data)[index] = x;
}

/// Of a matrix as it is multiplied.
float elementOf(const Matrices &matrices, size_t batch, int64_t i, int64_t j) {
  return read(matrices.starts[batch], matrices.type,
              matrices.transposed ? i * matrices.leading + j : j * matrices.leading + i);
}

int64_t depthOf(const Matrices &a) { return a.transposed ? a.rows : a.columns; }

} // namespace

cublasStatus_t reject(cublasStatus_t status, const char *reason) {
  lastReason = reason;
  return status;
}

float roundToTf32(float x) {
  constexpr uint32_t unit = 1U << 13;
  return std::isfinite(x) ? std::bit_cast<float>((std::bit_cast<uint32_t>(x) + unit / 2) & -unit)
                          : x;
}

Matrices Matrices::strided(const void *data, cudaDataType type, cublasOperation_t operation,
                           int64_t rows, int64_t columns, int64_t leading, int64_t stride,
                           int count) {
  bool transposed = operation == CUBLAS_OP_T;
  Matrices matrices{type,    {},        transposed ? columns : rows, transposed ? rows : columns,
                    leading, transposed};
  for (int batch = 0; batch < count; ++batch)
    matrices.starts.push_back(static_cast<const char *>(data) +
                              batch * stride * matrices.elementBytes());
  return matrices;
}

const char *Product::objection() const {
  if (d.starts.empty() || std::min({d.rows, d.columns, depthOf(a)}) < 1)
    return "a dimension is not positive";
  for (const Matrices *matrices : {&a, &b, &c, &d}) {
    if (matrices->leading < matrices->rows)
      return "a leading dimension is less than the number of rows";
    if (reinterpret_cast<uintptr_t>(matrices->starts[0]) % matrices->elementBytes() != 0)
      return "a matrix is misaligned";
    auto [begin, end] = extentOf(*matrices);
    if (!isDeviceRange(begin, end - begin))
      return "a matrix reaches outside device memory";
    if (begin < workspace + workspaceBytes && workspace < end)
      return "a matrix overlaps the workspace";
  }
  if (bias && !isDeviceRange(bias, d.rows * d.elementBytes()))
    return "the bias reaches outside device memory";
  return resultOverlaps(*this) ? "a result overlaps another matrix" : nullptr;
}

/// Sums in f32, in runs, so that errors are of the size that a blocked kernel makes.
Outcome Product::compute() const {
  constexpr int64_t run = 128;
  int64_t depth = depthOf(a);
  std::memset(workspace, poison, workspaceBytes);
  machine().multiplyAdds += d.rows * d.columns * depth * std::ssize(d.starts);
  auto rounded = [&](float x) { return roundsToTf32 ? roundToTf32(x) : x; };
  std::vector<float> packed(d.rows * depth);
  std::vector<float> partial(d.rows);
  std::vector<float> total(d.rows);
  for (size_t batch = 0; batch < d.starts.size(); ++batch) {
    for (int64_t k = 0; k < depth; ++k)
      for (int64_t i = 0; i < d.rows; ++i)
        packed[k * d.rows + i] = rounded(elementOf(a, batch, i, k));
    for (int64_t j = 0; j < d.columns; ++j) {
      std::ranges::fill(total, 0.0F);
      for (int64_t first = 0; first < depth; first += run) {
        std::ranges::fill(partial, 0.0F);
        for (int64_t k = first; k < std::min(depth, first + run); ++k) {
          float factor = rounded(elementOf(b, batch, k, j));
          for (int64_t i = 0; i < d.rows; ++i)
            partial[i] += packed[k * d.rows + i] * factor;
        }
        std::ranges::transform(total, partial, total.begin(), std::plus());
        if (roundsParts && d.type != CUDA_R_32F)
          std::ranges::transform(total, total.begin(), [&](float x) {
            return d.type == CUDA_R_16F ? roundedToF16(x) : roundedToBf16(x);
          });
      }
      for (int64_t i = 0; i < d.rows; ++i)
        write(const_cast<char *>(d.starts[batch]), d.type, j * d.leading + i,
              alpha * total[i] + (beta == 0 ? 0 : beta * elementOf(c, batch, i, j)) +
                  (bias ? read(bias, d.type, i) : 0));
    }
  }
  return {};
}

cublasStatus_t Product::queue(cudaStream_t stream) const {
  if (const char *reason = objection())
    return reject(CUBLAS_STATUS_INVALID_VALUE, reason);
  return queueBlas(stream, [product = *this] { return product.compute(); });
}

cublasStatus_t queueBlas(cudaStream_t stream, Work work) {
  ++machine().blasCalls;
  cudaError_t error = enqueue(stream, std::move(work));
  return error == cudaSuccess ? CUBLAS_STATUS_SUCCESS
                              : reject(CUBLAS_STATUS_EXECUTION_FAILED, cudaGetErrorString(error));
}

cublasStatus_t setScalars(Product &product, cudaDataType aType, cudaDataType bType,
                          cudaDataType cType, cublasComputeType_t computeType, const void *alpha,
                          const void *beta) {
  product.roundsToTf32 = computeType == CUBLAS_COMPUTE_32F_FAST_TF32;
  bool inF32 = aType == CUDA_R_32F && cType == CUDA_R_32F &&
               (computeType == CUBLAS_COMPUTE_32F || product.roundsToTf32);
  bool inHalves = (aType == CUDA_R_16BF || aType == CUDA_R_16F) &&
                  (cType == aType || cType == CUDA_R_32F) && computeType == CUBLAS_COMPUTE_32F;
  if (aType != bType || !(inF32 || inHalves))
    return reject(CUBLAS_STATUS_NOT_SUPPORTED, "the types do not go with each other and f32 sums");
  if (isDeviceRange(alpha, 1) || isDeviceRange(beta, 1))
    return reject(CUBLAS_STATUS_INVALID_VALUE, "alpha and beta must be on the host");
  product.alpha = *static_cast<const float *>(alpha);
  product.beta = *static_cast<const float *>(beta);
  return CUBLAS_STATUS_SUCCESS;
}

} // namespace berth::simulator

const char *cublasGetStatusString(cublasStatus_t status) {
  return status == CUBLAS_STATUS_SUCCESS ? "success" : berth::simulator::lastReason;
}
