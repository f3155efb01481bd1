// The grouped routines, as a plain product for each run of rows. A target includes this in its
// namespace, after its own `forEachGroup(device, groups, visit)`, which visits the elements in
// order.

namespace {

struct Run {
  int64_t first = 0;
  int64_t count = 0;
  int64_t group = 0;

  template <typename T>
  View<T> rowsOf(View<T> matrix) const {
    matrix.data += first * matrix.strides[0];
    matrix.sizes[0] = count;
    return matrix;
  }

  template <typename T>
  View<T> matrixOf(const View<T> &stack) const {
    return {stack.data + (group * stack.strides[0]),
            2,
            {stack.sizes[1], stack.sizes[2]},
            {stack.strides[1], stack.strides[2]}};
  }
};

/// A GPU runs on after a check has failed, so a group is held to its range here too.
template <typename Visit>
void forEachRun(Device &device, const View<const int64_t> &groups, int64_t count, Visit visit) {
  Run run;
  forEachGroup(device, groups, [&](int64_t group) {
    group = group < 0 || group >= count ? 0 : group;
    if (run.count > 0 && group != run.group) {
      visit(run);
      run = {run.first + run.count};
    }
    run.group = group;
    ++run.count;
  });
  if (run.count > 0)
    visit(run);
}

} // namespace

template <typename T>
void groupedMatmul(Device &device, const runtime::Matmul &settings, const View<const T> &lhs,
                   const View<const T> &rhs, const View<const int64_t> &groups, const View<T> &out,
                   Workspace workspace) {
  forEachRun(device, groups, rhs.sizes[0], [&](const Run &run) {
    matmul(device, settings, run.rowsOf(lhs), run.matrixOf(rhs), View<const T>(), run.rowsOf(out),
           workspace);
  });
}

template <typename Factor, typename Out>
void groupedOuter(Device &device, const runtime::Matmul &settings, const View<const Factor> &lhs,
                  const View<const Factor> &rhs, const View<const int64_t> &groups,
                  const View<const Out> &addend, const View<Out> &out, Workspace workspace) {
  assign(device, addend, out);
  forEachRun(device, groups, out.sizes[0], [&](const Run &run) {
    const View<const Factor> transposed = {
        run.rowsOf(lhs).data, 2, {lhs.sizes[1], run.count}, {lhs.strides[1], lhs.strides[0]}};
    const View<Out> sum = run.matrixOf(out);
    const View<const Out> soFar = {
        sum.data, 2, {sum.sizes[0], sum.sizes[1]}, {sum.strides[0], sum.strides[1]}};
    matmul(device, settings, transposed, run.rowsOf(rhs), soFar, sum, workspace);
  });
}

template <typename T>
void groupedQuantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                            const View<const T> &lhs, const View<const int8_t> &codes,
                            const View<const float> &scales, const View<const int64_t> &groups,
                            const View<T> &out, Workspace workspace) {
  const int64_t height = settings.transposed ? out.sizes[1] : lhs.sizes[1];
  forEachRun(device, groups, codes.sizes[0] / height, [&](const Run &run) {
    const Run weight = {run.group * height, height};
    quantizedMatmul(device, settings, run.rowsOf(lhs), weight.rowsOf(codes), weight.rowsOf(scales),
                    View<const T>(), run.rowsOf(out), workspace);
  });
}

BERTH_INSTANTIATE(&groupedMatmul<float>, &groupedMatmul<Bf16>, &groupedOuter<float, float>,
                  &groupedOuter<Bf16, float>, &groupedOuter<Bf16, Bf16>,
                  &groupedQuantizedMatmul<float>, &groupedQuantizedMatmul<Bf16>, &groupedMatmul<F16>,
                  &groupedOuter<F16, float>, &groupedOuter<F16, F16>, &groupedQuantizedMatmul<F16>);
