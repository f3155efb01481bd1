// Frozen weights that are stored as codes and scales.

defvar Graph_QuantizedMatrix = (ins Graph_TensorOf<[I8], "i8">:$codes, Graph_F32s:$scales);

def Graph_DequantizeOp : Graph_InferredOp<"dequantize", [Implements<Graph_Composite>,
                                                         Graph_NoDerivative]> {
  let summary = "The f32 matrix that quantized `codes` and `scales` stand for";
  let description = [{
    Each row is made of blocks of 64 elements, and `scales` is [rows, blocks]. An element is its
    code's level times its block's scale. With `int8` a code is a byte, and is its own level. With
    `nf4` or `fp4` a byte holds two codes, the first in its upper half, which number the format's 16
    [levels](../guide/quantization.md#formats). Slice the result if a row ends inside a block.

    It has no derivative, so the scales cannot train. A matmul or an embedding reads the codes where
    they lie, through any transposes, slices and casts, and the matrix is never stored.

    ```mlir
    %w = graph.dequantize nf4 %codes, %scales : tensor<256x64xi8>, tensor<256x2xf32>
    ```
  }];
  let arguments = !con((ins Graph_Quantization:$format), Graph_QuantizedMatrix);
  let results = (outs Graph_F32s:$result);
  let assemblyFormat = "$format $codes `,` $scales attr-dict `:` type(operands)";
}

def Graph_QuantizedGemmOp : Graph_Op<"quantized_gemm", [Graph_Internal, Pure, Graph_KeepsHalves,
    Implements<Graph_HasAxes>, Implements<Graph_Differentiable, ["passesGradient"]>,
    Implements<Graph_Routine>]> {
  let summary = "`lhs @ w + addend`, where w is a quantized matrix or its transpose";
  let description = "`lhs` or the result says how much of the last block of each row is used.";
  let arguments = !con((ins Graph_Quantization:$format, Graph_Floats:$lhs), Graph_QuantizedMatrix,
                       (ins Optional<Graph_Floats>:$addend, UnitAttr:$transposed));
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = [{
    $format $lhs `,` $codes `,` $scales (`transposed` $transposed^)? (`plus` $addend^)? attr-dict
    `:` type(operands) `to` type($result)
  }];
  let hasVerifier = 1;
}
