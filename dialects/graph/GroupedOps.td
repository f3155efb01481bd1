// Products in which each row has a matrix of its own choosing, as in a mixture of experts.

def Graph_GroupedMatmulOp : Graph_InferredOp<"grouped_matmul", [Graph_Contraction, Graph_KeepsHalves,
    Implements<Graph_Differentiable>, Implements<Graph_Indexing>, Implements<Graph_Routine>]> {
  let summary = "Each row of `lhs` times the matrix of `rhs` that its group names";
  let description = [{
    Neighbouring rows of one group are one product, so sort the rows by their groups. No matrix is
    copied, and one that no row names is not read. `rhs` may be a quantized matrix, reshaped.

    ```mlir
    %y = graph.grouped_matmul %x, %experts, %chosen
        : tensor<512x64xf32>, tensor<8x64x256xf32>, tensor<512xi64>
    ```
  }];
  let arguments = (ins Graph_Factors:$lhs, Graph_Factors:$rhs, Graph_Indices:$groups);
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = "$lhs `,` $rhs `,` $groups attr-dict `:` type(operands)";
}

class Graph_GroupedRoutine<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Graph_Internal, Pure, Graph_KeepsHalves,
                                   Implements<Graph_HasAxes>, Implements<Graph_Routine>]> {
  let results = (outs Graph_Factors:$result);
  let hasVerifier = 1;
}

def Graph_GroupedOuterOp : Graph_GroupedRoutine<"grouped_outer"> {
  let summary = "For each group, `lhs^T @ rhs` over its rows, plus the addend's matrix";
  let arguments = (ins Graph_Factors:$lhs, Graph_Factors:$rhs, Graph_Indices:$groups,
                       Optional<Graph_Factors>:$addend);
  let assemblyFormat = [{
    $lhs `,` $rhs `,` $groups (`plus` $addend^)? attr-dict `:` type(operands) `to` type($result)
  }];
}

def Graph_GroupedQuantizedOp : Graph_GroupedRoutine<"grouped_quantized",
    [Implements<Graph_Differentiable, ["passesGradient"]>]> {
  let summary = "`graph.quantized_gemm`, where each group has a run of the matrix's rows";
  let arguments = !con((ins Graph_Quantization:$format, Graph_Factors:$lhs), Graph_QuantizedMatrix,
                       (ins Graph_Indices:$groups, UnitAttr:$transposed));
  let assemblyFormat = [{
    $format $lhs `,` $codes `,` $scales `,` $groups (`transposed` $transposed^)? attr-dict
    `:` type(operands) `to` type($result)
  }];
}
