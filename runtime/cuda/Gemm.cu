// Matrix products on cuBLAS.
//
// cuBLAS is column-major, and a row-major matrix is its own transpose there, so we ask it for
// out^T = rhs^T @ lhs^T. Batch axes that nest are merged. One that remains is a stride for cuBLAS,
// and several are a table of addresses, so that one launch fills the GPU with small products. The
// host loops over the axes that are summed.
//
// A bias or other addend goes to cuBLASLt, which adds it as it writes the result.

#include "runtime/cuda/Gemm.h"

#include "runtime/abi/cuda/Routines.h"
#include "runtime/cuda/Strided.h"

#include <cublasLt.h>
#include <cublas_v2.h>

#include <algorithm>
#include <climits>

namespace berth::cuda {

using runtime::Status;

namespace {

/// How cuBLAS reads the transpose of a matrix.
struct Layout {
  cublasOperation_t operation;
  int64_t leading;
};

/// An axis of size 1 may have any stride, but cuBLAS checks the leading dimension regardless.
template <typename T>
std::optional<Layout> layoutOf(const View<T> &view) {
  int64_t rows = view.sizes[view.rank - 2];
  int64_t columns = view.sizes[view.rank - 1];
  int64_t rowStride = view.strides[view.rank - 2];
  int64_t columnStride = view.strides[view.rank - 1];
  if ((columns == 1 || columnStride == 1) && (rows == 1 || rowStride >= columns))
    return Layout{CUBLAS_OP_N, rows == 1 ? columns : rowStride};
  if ((rows == 1 || rowStride == 1) && columnStride >= rows)
    return Layout{CUBLAS_OP_T, columnStride};
  return std::nullopt;
}

struct BatchAxis {
  int64_t size = 1;
  int64_t lhs = 0;
  int64_t rhs = 0;
  int64_t out = 0;

  bool encloses(const BatchAxis &inner) const {
    return lhs == inner.lhs * inner.size && rhs == inner.rhs * inner.size &&
           out == inner.out * inner.size;
  }
};

struct BatchAxes {
  static constexpr int maximum = runtime::maxViewRank - 2;
  BatchAxis axes[maximum];
  int rank = 0;

  void add(const BatchAxis &axis) { axes[rank++] = axis; }
  std::span<const BatchAxis> all() const { return {axes, static_cast<size_t>(rank)}; }
  int64_t count() const {
    int64_t product = 1;
    for (const BatchAxis &axis : all())
      product *= axis.size;
    return product;
  }
};

template <typename Factor, typename Out>
BatchAxes batchesOf(const View<const Factor> &lhs, const View<const Factor> &rhs,
                    const View<Out> &out) {
  BatchAxes batches;
  for (int axis = 0; axis < out.rank - 2; ++axis) {
    BatchAxis next{out.sizes[axis], lhs.strides[axis], rhs.strides[axis], out.strides[axis]};
    if (next.size == 1)
      continue;
    if (batches.rank > 0 && batches.axes[batches.rank - 1].encloses(next))
      next.size *= batches.axes[--batches.rank].size;
    batches.add(next);
  }
  return batches;
}

/// The first elements of one product's matrices.
template <typename Factor, typename Out>
struct Matrices {
  const Factor *lhs;
  const Factor *rhs;
  Out *out;

  __host__ __device__ Matrices along(const BatchAxis &axis, int64_t steps) const {
    return {lhs + steps * axis.lhs, rhs + steps * axis.rhs, out + steps * axis.out};
  }
};

/// cuBLAS reads a table 16 bytes at a time, so each starts on such a boundary.
__host__ __device__ int64_t tableLength(int64_t count) { return count + count % 2; }

/// Lists the addresses of all left operands, then of all right ones, then of all results.
template <typename Factor, typename Out>
__global__ void listAddressesKernel(Matrices<Factor, Out> matrices, BatchAxes batches,
                                    int64_t count, const void **table) {
  int64_t number = threadInGrid();
  if (number >= count)
    return;
  auto rest = static_cast<uint32_t>(number);
  BERTH_UNROLL
  for (const BatchAxis &axis : batches.axes) {
    matrices = matrices.along(axis, rest % static_cast<uint32_t>(axis.size));
    rest /= static_cast<uint32_t>(axis.size);
  }
  table[number] = matrices.lhs;
  table[tableLength(count) + number] = matrices.rhs;
  table[2 * tableLength(count) + number] = matrices.out;
}

/// In bytes, up to the most that cuBLASLt asks about.
uint32_t alignmentOf(const void *address) {
  uintptr_t bits = reinterpret_cast<uintptr_t>(address) | blasAlignment;
  return static_cast<uint32_t>(bits & -bits);
}

/// What cuBLAS assumes of a bias, and of the addresses in a table.
constexpr uint32_t vectorBytes = 16;

template <typename T>
constexpr cudaDataType dataType = std::is_same_v<T, Bf16>  ? CUDA_R_16BF
                                  : std::is_same_v<T, F16> ? CUDA_R_16F
                                                           : CUDA_R_32F;

/// Calls nothing unless the device starts work.
#define BERTH_BLAS(function, ...)                                                                  \
  if (device.starts())                                                                             \
  check(function(__VA_ARGS__), #function)

template <typename Factor, typename Out>
class Product {
  using Addresses = Matrices<Factor, Out>;

public:
  Product(Device &device, bool tf32, float alpha, const View<const Factor> &lhsView,
          const View<const Factor> &rhsView, const View<Out> &outView, Workspace workspace)
      : device(device), tf32(tf32 || device.allowsTf32()), alpha(alpha),
        first{lhsView.data, rhsView.data, outView.data}, rows(outView.sizes[outView.rank - 2]),
        columns(outView.sizes[outView.rank - 1]), depth(lhsView.sizes[lhsView.rank - 1]),
        batches(batchesOf(lhsView, rhsView, outView)), workspace(workspace) {
    std::optional<Layout> layouts[] = {layoutOf(lhsView), layoutOf(rhsView), layoutOf(outView)};
    if (!layouts[0] || !layouts[1] || !layouts[2] || layouts[2]->operation != CUBLAS_OP_N) {
      device.fail(
          Status::error(BERTH_INVALID_ARGUMENT, "a matrix has strides that cuBLAS rejects"));
      return;
    }
    lhs = *layouts[0];
    rhs = *layouts[1];
    out = *layouts[2];
    int64_t largest =
        std::max({rows, columns, depth, lhs.leading, rhs.leading, out.leading, batches.count()});
    if (largest > INT_MAX)
      device.fail(Status::error(BERTH_INVALID_ARGUMENT,
                                "a matrix has a dimension of %lld, but cuBLAS allows %d",
                                static_cast<long long>(largest), INT_MAX));
    if (workspace.bytes < minimumBlasWorkspace)
      device.fail(Status::error(BERTH_INVALID_ARGUMENT,
                                "cuBLAS needs a workspace of %zu bytes, but the plan gives %zu",
                                minimumBlasWorkspace, workspace.bytes));
  }

  /// out = alpha * lhs @ rhs + beta * out
  void accumulate(float beta) {
    if (device.failed())
      return;
    BatchAxes looped = chooseSimultaneous();
    BERTH_BLAS(cublasSetWorkspace, device.blas(), workspace.data, workspace.bytes);
    loop(looped.all(), first, beta);
  }

  /// out = alpha * lhs @ rhs + addend, unless cuBLASLt has no kernel for that.
  bool tryAdding(const View<const Out> &addend) {
    std::optional<Layout> layout = layoutOf(addend);
    bool isMatrix = layout && layout->operation == CUBLAS_OP_N;
    bool isBias = !isMatrix && addend.strides[addend.rank - 2] == 0 &&
                  addend.strides[addend.rank - 1] == 1 && alignmentOf(addend.data) >= vectorBytes;
    if (!device.starts() || batches.rank > 0 || !(isMatrix || isBias))
      return false;
    const Out *summand = isMatrix ? addend.data : first.out;
    float beta = isMatrix ? 1 : 0;

    cublasLtMatmulDescOpaque_t operation;
    BERTH_BLAS(cublasLtMatmulDescInit, &operation, computeType(), CUDA_R_32F);
    auto set = [&](cublasLtMatmulDescAttributes_t name, auto value) {
      BERTH_BLAS(cublasLtMatmulDescSetAttribute, &operation, name,
                 static_cast<const void *>(&value), sizeof value);
    };
    set(CUBLASLT_MATMUL_DESC_TRANSA, rhs.operation);
    set(CUBLASLT_MATMUL_DESC_TRANSB, lhs.operation);
    if (isBias) {
      set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
      set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, addend.data);
    }

    cublasLtMatmulPreferenceOpaque_t limits;
    BERTH_BLAS(cublasLtMatmulPreferenceInit, &limits);
    auto limit = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      BERTH_BLAS(cublasLtMatmulPreferenceSetAttribute, &limits, name, &value, sizeof value);
    };
    limit(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, uint64_t{workspace.bytes});
    if (!std::is_same_v<Out, float>) // Parts of a split sum would otherwise be rounded.
      limit(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
            uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignmentOf(first.rhs));
    limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignmentOf(first.lhs));
    limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignmentOf(summand));
    limit(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignmentOf(first.out));

    cublasLtMatrixLayoutOpaque_t a, b, c, d;
    describe(a, dataType<Factor>, rhs, depth, columns);
    describe(b, dataType<Factor>, lhs, rows, depth);
    describe(c, dataType<Out>, isMatrix ? *layout : out, rows, columns);
    describe(d, dataType<Out>, out, rows, columns);

    // NVIDIA's manual lets a cuBLAS handle serve as one of cuBLASLt.
    auto *handle = reinterpret_cast<cublasLtHandle_t>(device.blas());
    cublasLtMatmulHeuristicResult_t best = {};
    int found = 0;
    if (device.failed() ||
        cublasLtMatmulAlgoGetHeuristic(handle, &operation, &a, &b, &c, &d, &limits, 1, &best,
                                       &found) != CUBLAS_STATUS_SUCCESS ||
        found == 0)
      return false;
    // A heuristic is no promise. If the cause is a worse one, plain cuBLAS reports it.
    return cublasLtMatmul(handle, &operation, &alpha, first.rhs, &a, first.lhs, &b, &beta, summand,
                          &c, first.out, &d, &best.algo, workspace.data, workspace.bytes,
                          device.stream()) == CUBLAS_STATUS_SUCCESS;
  }

private:
  void check(cublasStatus_t status, const char *function) {
    if (status != CUBLAS_STATUS_SUCCESS)
      device.fail(Status::error(BERTH_DEVICE_ERROR, "%s failed: %s", function,
                                cublasGetStatusString(status)));
  }

  /// CUBLAS_COMPUTE_32F, on a handle in its default math mode, does not round to TF32.
  cublasComputeType_t computeType() const {
    return std::is_same_v<Factor, float> && tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32
                                                 : CUBLAS_COMPUTE_32F;
  }

  /// cuBLASLt wants the sizes of a matrix as it is stored, in columns.
  void describe(cublasLtMatrixLayoutOpaque_t &matrix, cudaDataType type, Layout layout,
                int64_t height, int64_t width) {
    bool rowMajor = layout.operation == CUBLAS_OP_N;
    BERTH_BLAS(cublasLtMatrixLayoutInit, &matrix, type, rowMajor ? width : height,
               rowMajor ? height : width, layout.leading);
  }

  /// Picks the axes that each call runs at once, which cannot share a result. Returns the others.
  BatchAxes chooseSimultaneous() {
    BatchAxes looped;
    // cuBLAS cannot see the addresses in a table, and takes them to be aligned.
    bool aligned = std::min({alignmentOf(first.lhs), alignmentOf(first.rhs),
                             alignmentOf(first.out)}) >= vectorBytes;
    for (const BatchAxis &axis : batches.all()) {
      (axis.out == 0 ? looped : simultaneous).add(axis);
      aligned &=
          ((axis.lhs | axis.rhs) * sizeof(Factor) | axis.out * sizeof(Out)) % vectorBytes == 0;
    }
    size_t tableBytes =
        (3 * tableLength(simultaneous.count()) * sizeof(void *) + blasAlignment - 1) /
        blasAlignment * blasAlignment;
    if (simultaneous.rank > 1 && aligned && tableBytes <= workspace.bytes - minimumBlasWorkspace) {
      table = static_cast<const void **>(workspace.data);
      workspace = {static_cast<char *>(workspace.data) + tableBytes, workspace.bytes - tableBytes};
      return looped;
    }
    for (; simultaneous.rank > 1; --simultaneous.rank) {
      BatchAxis &last = simultaneous.axes[simultaneous.rank - 1];
      if (last.size > simultaneous.axes[0].size)
        std::swap(last, simultaneous.axes[0]);
      looped.add(last);
    }
    return looped;
  }

  void loop(std::span<const BatchAxis> axes, Addresses matrices, float beta) {
    if (axes.empty()) {
      call(matrices, beta);
      return;
    }
    const BatchAxis &axis = axes.front();
    for (int64_t i = 0; i < axis.size && !device.failed(); ++i)
      loop(axes.subspan(1), matrices.along(axis, i), i > 0 && axis.out == 0 ? 1.0F : beta);
  }

  void call(Addresses matrices, float beta) {
    auto narrow = [](int64_t value) { return static_cast<int>(value); };
    int m = narrow(columns), n = narrow(rows), k = narrow(depth);
    int lda = narrow(rhs.leading), ldb = narrow(lhs.leading), ldc = narrow(out.leading);
    int count = narrow(simultaneous.count());
    if (table) {
      device.launch(listAddressesKernel<Factor, Out>, Grid::covering(count), matrices, simultaneous,
                    count, table);
      BERTH_BLAS(cublasGemmBatchedEx, device.blas(), rhs.operation, lhs.operation, m, n, k, &alpha,
                 table + tableLength(count), dataType<Factor>, lda, table, dataType<Factor>, ldb,
                 &beta, const_cast<void *const *>(table + 2 * tableLength(count)), dataType<Out>,
                 ldc, count, computeType(), CUBLAS_GEMM_DEFAULT);
    } else if (count > 1) {
      const BatchAxis &axis = simultaneous.axes[0];
      BERTH_BLAS(cublasGemmStridedBatchedEx, device.blas(), rhs.operation, lhs.operation, m, n, k,
                 &alpha, matrices.rhs, dataType<Factor>, lda, axis.rhs, matrices.lhs,
                 dataType<Factor>, ldb, axis.lhs, &beta, matrices.out, dataType<Out>, ldc, axis.out,
                 count, computeType(), CUBLAS_GEMM_DEFAULT);
    } else {
      BERTH_BLAS(cublasGemmEx, device.blas(), rhs.operation, lhs.operation, m, n, k, &alpha,
                 matrices.rhs, dataType<Factor>, lda, matrices.lhs, dataType<Factor>, ldb, &beta,
                 matrices.out, dataType<Out>, ldc, computeType(), CUBLAS_GEMM_DEFAULT);
    }
  }

  Device &device;
  bool tf32;
  float alpha;
  Addresses first;
  int64_t rows;
  int64_t columns;
  int64_t depth;
  Layout lhs = {};
  Layout rhs = {};
  Layout out = {};
  BatchAxes batches;
  BatchAxes simultaneous;
  Workspace workspace;
  const void **table = nullptr;
};

#undef BERTH_BLAS

template <typename T>
View<T> rowsOf(View<T> matrix, int64_t first, int64_t count) {
  matrix.data += matrix.data ? first * matrix.strides[0] : 0;
  matrix.sizes[0] = count;
  return matrix;
}

/// Tensor cores want whole 16 bytes along a transposed factor's rows. Where only their count is
/// odd, these last few get a call of their own.
template <typename Factor>
int64_t oddRowsOf(const View<const Factor> &lhs) {
  constexpr int64_t unit = vectorBytes / sizeof(Factor);
  constexpr int64_t fewestRows = 128;
  bool isPadded = lhs.rank == 2 && lhs.strides[0] == 1 && lhs.strides[1] % unit == 0;
  return isPadded && lhs.sizes[0] > fewestRows ? lhs.sizes[0] % unit : 0;
}

template <typename Factor, typename Out>
void multiplyAndAdd(Device &device, const runtime::Matmul &settings, const View<const Factor> &lhs,
                    const View<const Factor> &rhs, const View<const Out> &addend,
                    const View<Out> &out, Workspace workspace) {
  if (int64_t odd = oddRowsOf(lhs)) {
    int64_t whole = lhs.sizes[0] - odd;
    for (auto [first, count] : {std::pair(int64_t{0}, whole), std::pair(whole, odd)})
      multiplyAndAdd(device, settings, rowsOf(lhs, first, count), rhs, rowsOf(addend, first, count),
                     rowsOf(out, first, count), workspace);
    return;
  }
  Product<Factor, Out> product(device, settings.tf32, static_cast<float>(settings.alpha), lhs, rhs,
                               out, workspace);
  if (addend.data && addend.data != out.data) {
    if (product.tryAdding(addend))
      return;
    copyView(device, addend, out);
  }
  product.accumulate(addend.data ? 1.0F : 0.0F);
}

} // namespace

template <typename Factor, typename Out>
void gemm(Device &device, float alpha, const View<const Factor> &lhs, const View<const Factor> &rhs,
          float beta, const View<Out> &out, Workspace workspace) {
  Product<Factor, Out>(device, false, alpha, lhs, rhs, out, workspace).accumulate(beta);
}

void matmul(Device &device, const runtime::Matmul &settings, const View<const float> &lhs,
            const View<const float> &rhs, const View<const float> &addend, const View<float> &out,
            Workspace workspace) {
  multiplyAndAdd(device, settings, lhs, rhs, addend, out, workspace);
}

template <typename Half, typename Out>
void matmul(Device &device, const runtime::Matmul &settings, const View<const Half> &lhs,
            const View<const Half> &rhs, const View<const Out> &addend, const View<Out> &out,
            Workspace workspace) {
  multiplyAndAdd(device, settings, lhs, rhs, addend, out, workspace);
}

BERTH_INSTANTIATE(&gemm<float, float>, &gemm<Bf16, float>, &gemm<Bf16, Bf16>, &gemm<F16, float>,
                  &gemm<F16, F16>, &matmul<Bf16, float>, &matmul<Bf16, Bf16>, &matmul<F16, float>,
                  &matmul<F16, F16>);

} // namespace berth::cuda
