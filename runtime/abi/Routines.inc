// The routines that runtime/abi/Routines.h specifies. Each target includes this in its namespace.

void matmul(Device &device, const runtime::Matmul &settings, const View<const float> &lhs,
            const View<const float> &rhs, const View<const float> &addend, const View<float> &out,
            Workspace workspace);
template <typename Half, typename Out>
void matmul(Device &device, const runtime::Matmul &settings, const View<const Half> &lhs,
            const View<const Half> &rhs, const View<const Out> &addend, const View<Out> &out,
            Workspace workspace);
template <typename Half, typename Out>
void roundingMatmul(Device &device, const runtime::Matmul &settings, const View<const Half> &lhs,
                    const View<const float> &rhs, const View<const Out> &addend,
                    const View<Out> &out, Workspace workspace);

template <typename Element, typename Mask>
void attention(Device &device, const runtime::Attention &settings, const View<const Element> &query,
               const View<const Element> &key, const View<const Element> &value,
               const View<const Mask> &mask, const View<const int64_t> &seeds,
               const View<const int64_t> &queryTags, const View<const int64_t> &keyTags,
               const View<Element> &out, const View<float> &logSumExp, Workspace workspace);

template <typename Element, typename Mask>
void attentionBackward(Device &device, const runtime::Attention &settings,
                       const View<const Element> &query, const View<const Element> &key,
                       const View<const Element> &value, const View<const Mask> &mask,
                       const View<const int64_t> &seeds, const View<const int64_t> &queryTags,
                       const View<const int64_t> &keyTags, const View<const Element> &out,
                       const View<const float> &logSumExp, const View<const Element> &dOut,
                       const View<Element> &dQuery, const View<float> &dKey,
                       const View<float> &dValue, Workspace workspace);

template <typename Factor, typename Out>
void quantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                     const View<const Factor> &lhs, const View<const int8_t> &codes,
                     const View<const float> &scales, const View<const Out> &addend,
                     const View<Out> &out, Workspace workspace);

template <typename T>
void groupedMatmul(Device &device, const runtime::Matmul &settings, const View<const T> &lhs,
                   const View<const T> &rhs, const View<const int64_t> &groups, const View<T> &out,
                   Workspace workspace);
template <typename Factor, typename Out>
void groupedOuter(Device &device, const runtime::Matmul &settings, const View<const Factor> &lhs,
                  const View<const Factor> &rhs, const View<const int64_t> &groups,
                  const View<const Out> &addend, const View<Out> &out, Workspace workspace);
template <typename T>
void groupedQuantizedMatmul(Device &device, const runtime::QuantizedMatmul &settings,
                            const View<const T> &lhs, const View<const int8_t> &codes,
                            const View<const float> &scales, const View<const int64_t> &groups,
                            const View<T> &out, Workspace workspace);

template <typename T, typename Out>
void convolution(Device &device, const runtime::Window &window, const View<const T> &input,
                 const View<const T> &weight, const View<const Out> &addend, const View<Out> &out,
                 Workspace workspace);
template <typename T, typename Out>
void convolutionInputGradient(Device &device, const runtime::Window &window,
                              const View<const T> &dOut, const View<const T> &weight,
                              const View<const Out> &addend, const View<Out> &dInput,
                              Workspace workspace);
template <typename T, typename Out>
void convolutionWeightGradient(Device &device, const runtime::Window &window,
                               const View<const T> &input, const View<const T> &dOut,
                               const View<const Out> &addend, const View<Out> &dWeight,
                               Workspace workspace);

void maxPool(Device &device, const runtime::Window &window, const View<const float> &input,
             const View<float> &out, const View<int8_t> &winners, Workspace workspace);
void maxPoolBackward(Device &device, const runtime::Window &window, const View<const float> &dOut,
                     const View<const int8_t> &winners, const View<float> &dInput,
                     Workspace workspace);
void averagePool(Device &device, const runtime::Window &window, const View<const float> &input,
                 const View<float> &out, Workspace workspace);
void averagePoolBackward(Device &device, const runtime::Window &window,
                         const View<const float> &dOut, const View<float> &dInput,
                         Workspace workspace);

template <typename T, typename Update>
void scatterAdd(Device &device, const runtime::ScatterAdd &settings, const View<const T> &base,
                const View<const int64_t> &indices, const View<const Update> &updates,
                const View<T> &out, Workspace workspace);

template <typename T>
void cumsum(Device &device, const runtime::Cumsum &settings, const View<const T> &input,
            const View<T> &out, Workspace workspace);

void checkIndex(Device &device, const runtime::CheckIndex &settings,
                const View<const int64_t> &indices, Workspace workspace);

void setSize(Device &device, const runtime::SetSize &settings, const View<const int64_t> &count,
             const View<int64_t> &out, Workspace workspace);
int64_t countAt(Device &device, const void *address);

/// Stands in for a routine that has an empty view: out = source, or zeros if that is absent.
template <typename T>
void assign(Device &device, const View<const T> &source, const View<T> &out);
