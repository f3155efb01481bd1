// Matmul, and the layers whose derivative or kernel is better whole.

def Graph_MatmulOp : Graph_InferredOp<"matmul", [Implements<Graph_Differentiable>,
                                                 Implements<Graph_Composite>, Graph_Contraction,
                                                 Graph_KeepsHalves]> {
  let summary = "Matrix product over the last two axes";
  let description = [{
    Operands have rank 2 or more, and their leading axes broadcast. A transposed operand is read
    where it lies. Products of `bf16` or `f16` are summed in `f32`.

    ```mlir
    %y = graph.matmul %x, %w : tensor<2x8x4xf32>, tensor<4x16xf32>
    ```
  }];
  let arguments = (ins Graph_Factors:$lhs, Graph_Factors:$rhs);
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = "$lhs `,` $rhs attr-dict `:` custom<TypePair>(type($lhs), type($rhs))";
}

defvar Graph_LayerTraits = [Implements<Graph_Composite>, Implements<Graph_Differentiable>];

def Graph_EmbeddingOp : Graph_InferredOp<"embedding",
    Graph_LayerTraits # [Implements<Graph_Indexing>, Graph_KeepsHalves]> {
  let summary = "The rows of a table that `indices` name";
  let description = [{
    The row `padding`, if given, gets no gradient.

    ```mlir
    %tokens = graph.embedding %table, %ids padding 0 : tensor<256x64xf32>, tensor<8x32xi64>
    ```
  }];
  let arguments = (ins Graph_Floats:$table, Graph_Indices:$indices,
                       OptionalAttr<Berth_Int>:$padding);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$table `,` $indices (`padding` $padding^)? attr-dict `:` type(operands)";
}

class Graph_NormalizationOp<string mnemonic> : Graph_InferredOp<mnemonic, Graph_LayerTraits> {
  let arguments = (ins Graph_Floats:$input, DenseI64ArrayAttr:$axes, F64Attr:$epsilon);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$input `over` $axes `epsilon` $epsilon attr-dict `:` type($input)";
}

def Graph_NormalizeOp : Graph_NormalizationOp<"normalize"> {
  let summary = "(x - mean) / sqrt(variance + epsilon) along axes";
  let description = [{
    The core of layer, batch, group and instance normalization; scale and shift are plain ops.

    ```mlir
    %y = graph.normalize %x over [2] epsilon 1.0e-5 : tensor<8x32x64xf32>
    ```
  }];
}

def Graph_RmsNormalizeOp : Graph_NormalizationOp<"rms_normalize"> {
  let summary = "x / sqrt(mean(x * x) + epsilon) along axes";
}

class Graph_SoftmaxLikeOp<string mnemonic, string what>
    : Graph_InferredOp<mnemonic, Graph_LayerTraits> {
  let summary = what;
  let arguments = (ins Graph_Floats:$input, Berth_Int:$axis);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input)";
}

def Graph_SoftmaxOp : Graph_SoftmaxLikeOp<"softmax", "exp(x) / sum(exp(x)) along one axis">;
def Graph_LogSoftmaxOp : Graph_SoftmaxLikeOp<"log_softmax", "The logarithm of the softmax">;

def Graph_CrossEntropyOp : Graph_InferredOp<"cross_entropy",
                                            Graph_LayerTraits # [Implements<Graph_Indexing>]> {
  let summary = "A loss for each row of logits, whose last axis is the classes";
  let description = [{
    A row whose label is `ignored` has no loss and no gradient. Sum the result, and divide by the
    count of other labels, for the usual mean.

    ```mlir
    %losses = graph.cross_entropy %logits, %labels ignoring -100
        : tensor<8x32x256xf32>, tensor<8x32xi64>
    ```
  }];
  let arguments = (ins Graph_Floats:$logits, Graph_Indices:$labels,
                       OptionalAttr<Berth_Int>:$ignored);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$logits `,` $labels (`ignoring` $ignored^)? attr-dict `:` type(operands)";
}

def Graph_AttentionOp : Graph_InferredOp<"attention",
    Graph_LayerTraits # [AttrSizedOperandSegments, Graph_Contraction, Graph_KeepsHalves]> {
  let summary = "softmax(scale * query @ key^T + mask) @ value, with no score matrix stored";
  let description = [{
    Operands are [batch, heads, positions, features]. Keys and values may have fewer heads, each
    shared by a run of query heads. `scale` defaults to 1 / sqrt(features). The mask broadcasts to
    [batch, heads, queries, keys]: `i1`, where true attends, or floats, which are added. With
    `causal`, query i sees keys 0 to i only. With `window [before, after]`, it sees only keys
    i - before to i + after. A fully masked row gives zeros.

    ```mlir
    %y = graph.attention %q, %k, %v causal window [15, 0]
        : tensor<8x4x32x16xf32>, tensor<8x4x32x16xf32>, tensor<8x4x32x16xf32>
    ```

    `dropout` zeroes each weight of the softmax with that probability, and scales the rest to keep
    the mean. It needs `seeds`, [batch, heads, queries]: a query's seed decides which keys it loses.

    ```mlir
    %seeds = graph.random : tensor<8x4x32xi64>
    %y = graph.attention %q, %k, %v dropout 0.1 seeds %seeds
        : tensor<8x4x32x16xf32>, tensor<8x4x32x16xf32>, tensor<8x4x32x16xf32>, tensor<8x4x32xi64>
    ```
  }];
  let arguments = (ins Graph_Factors:$query, Graph_Factors:$key, Graph_Factors:$value,
                       Optional<Graph_TensorOf<[I1, BF16, F16, F32], "i1, bf16, f16 or f32">>:$mask,
                       Optional<Graph_Indices>:$seeds, OptionalAttr<F64Attr>:$scale,
                       UnitAttr:$causal, OptionalAttr<DenseI64ArrayAttr>:$window,
                       OptionalAttr<F64Attr>:$dropout);
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = [{
    $query `,` $key `,` $value
    oilist(`mask` custom<Clause>($mask) | `scale` custom<Clause>($scale) | `causal` $causal |
           `window` custom<Clause>($window) | `dropout` custom<Clause>($dropout) |
           `seeds` custom<Clause>($seeds))
    attr-dict `:` type(operands)
  }];
}

def Graph_DropoutOp : Graph_Op<"dropout", [SameOperandsAndResultType,
                                           Implements<Graph_Composite>]> {
  let summary = "Zeroes each element with a probability, and scales the rest to keep the mean";
  let description = [{
    `draw` is as in `graph.random`.

    ```mlir
    %y = graph.dropout %x probability 0.1 : tensor<8x64xf32>
    ```
  }];
  let arguments = (ins Graph_Floats:$input, F64Attr:$probability, OptionalAttr<Berth_Int>:$draw);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = [{
    $input `probability` $probability (`draw` $draw^)? attr-dict `:` type($input)
  }];
  let hasVerifier = 1;
}
