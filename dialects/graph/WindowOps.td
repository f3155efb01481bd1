// Convolution and pooling: ops that slide a window over one or two spatial axes.

// Each has a number for each spatial axis, or is left out.
defvar Graph_Sliding = (ins OptionalAttr<DenseI64ArrayAttr>:$stride,
                            OptionalAttr<DenseI64ArrayAttr>:$before,
                            OptionalAttr<DenseI64ArrayAttr>:$after,
                            OptionalAttr<DenseI64ArrayAttr>:$dilation);
defvar Graph_SlidingFormat = [{
  `stride` custom<Clause>($stride) | `before` custom<Clause>($before) |
  `after` custom<Clause>($after) | `dilation` custom<Clause>($dilation)
}];

class Graph_ConvolutionLikeOp<string mnemonic>
    : Graph_InferredOp<mnemonic, Graph_LayerTraits # [Graph_Contraction]> {
  let arguments = !con((ins Graph_Factors:$input, Graph_Factors:$weight), Graph_Sliding,
                       (ins DefaultValuedOptionalAttr<Berth_Int, "1">:$groups));
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = !strconcat("$input `,` $weight oilist(", Graph_SlidingFormat,
                                  "| `groups` custom<Clause>($groups)) ",
                                  "attr-dict `:` type(operands)");
}

def Graph_ConvolutionOp : Graph_ConvolutionLikeOp<"convolution"> {
  let summary = "Cross-correlation over one or two spatial axes";
  let description = [{
    The input is [batch, channels, positions...] and the weight [filters, channels / groups,
    window...]. Result position i reads the positions `i * stride - before + k * dilation`, for each
    k in the window. `before` and `after` pad with zeros and default to 0; `stride`, `dilation` and
    `groups` default to 1. A bias is a plain `graph.add`.

    ```mlir
    %y = graph.convolution %x, %w stride [2, 2] before [1, 1] after [1, 1]
        : tensor<8x3x32x32xf32>, tensor<16x3x3x3xf32>
    ```
  }];
}

def Graph_TransposedConvolutionOp : Graph_ConvolutionLikeOp<"transposed_convolution"> {
  let summary = "The transpose of the convolution that has the same weight and attributes";
  let description = [{
    The weight is [channels, filters / groups, window...]. Input position i adds to the positions
    `i * stride - before + k * dilation`, so `before` and `after` crop the result. A negative
    `after` extends it: PyTorch's `padding - output_padding`.

    ```mlir
    %y = graph.transposed_convolution %x, %w stride [2] before [1] after [1]
        : tensor<8x16x50xf32>, tensor<16x4x4xf32>
    ```
  }];
}

class Graph_PoolOp<string mnemonic> : Graph_InferredOp<mnemonic, Graph_LayerTraits> {
  let arguments = !con((ins Graph_Factors:$input, DenseI64ArrayAttr:$window), Graph_Sliding);
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = !strconcat("$input `window` $window oilist(", Graph_SlidingFormat,
                                  ") attr-dict `:` type($input)");
}

def Graph_MaxPoolOp : Graph_PoolOp<"max_pool"> {
  let summary = "The largest element of each window; of ties, the first gets the gradient";
  let description = [{
    Windows slide over each channel as in `graph.convolution`, and padding is minus infinity.
    Backward needs only each winner's place in its window: 2 bits for 2 x 2, and 4 for 3 x 3.

    ```mlir
    %y = graph.max_pool %x window [2, 2] stride [2, 2] : tensor<8x16x32x32xf32>
    ```
  }];
}

def Graph_AveragePoolOp : Graph_PoolOp<"average_pool"> {
  let summary = "The mean of each window, in which padding counts as zeros";
}

// The routines behind those. Images are [batch, height, width, channels], and the result's type
// takes the place of `after`.

defvar Graph_Pair = ConfinedAttr<DenseI64ArrayAttr, [DenseArrayCount<2>]>;
defvar Graph_Window = (ins Graph_Pair:$window, Graph_Pair:$stride, Graph_Pair:$before,
                           Graph_Pair:$dilation);
def Graph_Images : Type<And<[Graph_Factors.predicate, HasAnyRankOfPred<[4]>]>,
                        "tensor of bf16, f16 or f32, of rank 4",
                        "::berth::TensorType">;

class Graph_WindowRoutineOp<string mnemonic, string what, dag inputs>
    : Graph_Op<mnemonic, [Graph_Internal, Pure, Implements<Graph_HasAxes>,
                          Implements<Graph_Routine>]> {
  let summary = what;
  let arguments = !con(inputs, Graph_Window);
  let results = (outs Graph_Images:$result);
  let assemblyFormat = "operands attr-dict `:` type(operands) `to` type(results)";
}

def Graph_ConvolutionForwardOp : Graph_WindowRoutineOp<"convolution_forward",
    "A convolution with channels last, plus an addend",
    (ins Graph_Images:$input, Graph_Images:$weight, Optional<Graph_Images>:$addend)>;

def Graph_ConvolutionInputGradientOp : Graph_WindowRoutineOp<"convolution_input_gradient",
    "The cotangent of a convolution's input, plus an addend",
    (ins Graph_Images:$d_out, Graph_Images:$weight, Optional<Graph_Images>:$addend)>;

def Graph_ConvolutionWeightGradientOp : Graph_WindowRoutineOp<"convolution_weight_gradient",
    "The cotangent of a convolution's weight, plus an addend",
    (ins Graph_Images:$input, Graph_Images:$d_out, Optional<Graph_Images>:$addend)>;

def Graph_MaxPoolForwardOp : Graph_WindowRoutineOp<"max_pool_forward",
    "Max pooling with channels last, and each winner's place as packed bits",
    (ins Graph_Images:$input)> {
  let results = (outs Graph_Images:$result, Graph_Bits:$winners);
}

def Graph_MaxPoolBackwardOp : Graph_WindowRoutineOp<"max_pool_backward",
    "The cotangent of max pooling's input", (ins Graph_Images:$d_out, Graph_Bits:$winners)>;

def Graph_AveragePoolForwardOp : Graph_WindowRoutineOp<"average_pool_forward",
    "Average pooling with channels last", (ins Graph_Images:$input)>;

def Graph_AveragePoolBackwardOp : Graph_WindowRoutineOp<"average_pool_backward",
    "The cotangent of average pooling's input", (ins Graph_Images:$d_out)>;
