// Ops that move elements about. Most cost nothing: kernels read through them.

defvar Graph_ViewTraits = [Implements<Graph_ViewLike>, Implements<Graph_Differentiable>];

// A view whose result type is written out.
class Graph_RetypingOp<string mnemonic> : Graph_Op<mnemonic, Graph_ViewTraits # [Pure,
    SameOperandsAndResultElementType, Implements<Graph_HasAxes>]> {
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input) `to` type($result)";
  let hasVerifier = 1;
  let hasFolder = 1;
}

def Graph_ReshapeOp : Graph_RetypingOp<"reshape"> {
  let summary = "The same elements, in row-major order, in another shape";
  let description = [{
    ```mlir
    %heads = graph.reshape %x : tensor<8x64xf32> to tensor<8x4x16xf32>
    ```
  }];
}

def Graph_BroadcastOp : Graph_RetypingOp<"broadcast"> {
  let summary = "Repeats along new leading axes and axes of size 1";
}

def Graph_TransposeOp : Graph_InferredOp<"transpose", Graph_ViewTraits> {
  let summary = "Reorders axes: axis i of the result is axis `order[i]` of the input";
  let description = [{
    ```mlir
    %t = graph.transpose %x [0, 2, 1] : tensor<8x4x16xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, DenseI64ArrayAttr:$order);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input $order attr-dict `:` type($input)";
  let hasFolder = 1;
}

def Graph_SliceOp : Graph_InferredOp<"slice", Graph_ViewTraits> {
  let summary = "Positions `start`, `start + step`, ... before `stop`, along one axis";
  let description = [{
    ```mlir
    %even = graph.slice %x axis 1 from 0 to 64 step 2 : tensor<8x64xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Berth_Int:$axis, Berth_Size:$start, Berth_Size:$stop,
                       DefaultValuedOptionalAttr<Berth_Int, "1">:$step);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis `from` custom<Size>($start) `to` custom<Size>($stop)
    (`step` $step^)? attr-dict `:` type($input)
  }];
  let hasFolder = 1;
}

def Graph_ReverseOp : Graph_InferredOp<"reverse", Graph_ViewTraits> {
  let summary = "Reverses one axis";
  let arguments = (ins Graph_Tensor:$input, Berth_Int:$axis);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input `axis` $axis attr-dict `:` type($input)";
}

def Graph_PadOp : Graph_InferredOp<"pad", [Implements<Graph_Pointwise>,
                                           Implements<Graph_Differentiable>]> {
  let summary = "Adds zeros before, after and between the positions of one axis";
  let description = [{
    To pad with another value, concatenate a constant.

    ```mlir
    %wider = graph.pad %x axis 1 before 0 after 1 : tensor<8x64xf32>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Berth_Int:$axis, Berth_Size:$before, Berth_Size:$after,
                       DefaultValuedOptionalAttr<Berth_Int, "0">:$between);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input `axis` $axis `before` custom<Size>($before) `after` custom<Size>($after)
    (`between` $between^)? attr-dict
    `:` type($input)
  }];
  let hasFolder = 1;
}

def Graph_ConcatOp : Graph_InferredOp<"concat", [Implements<Graph_Pointwise>,
                                                 Implements<Graph_Differentiable>]> {
  let summary = "Joins tensors along one axis";
  let description = [{
    ```mlir
    %joined = graph.concat %a, %b axis 1 : tensor<8x3xf32>, tensor<8x5xf32>
    ```
  }];
  let arguments = (ins Variadic<Graph_Tensor>:$inputs, Berth_Int:$axis);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$inputs `axis` $axis attr-dict `:` type($inputs)";
  let hasFolder = 1;
}

def Graph_GatherOp : Graph_InferredOp<"gather", [Implements<Graph_Pointwise>,
    Implements<Graph_Differentiable>, Implements<Graph_Indexing>]> {
  let summary = "Picks elements along one axis by run-time indices";
  let description = [{
    As NumPy's `take_along_axis`: the operands have one rank, and broadcast along the other axes.
    An index out of range stops the step with an error.

    ```mlir
    %rows = graph.gather %x, %keep axis 0 : tensor<32x64xf32>, tensor<3x1xi64>
    ```
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Indices:$indices, Berth_Int:$axis);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input `,` $indices `axis` $axis attr-dict `:` type(operands)";
}

def Graph_ScatterAddOp : Graph_InferredOp<"scatter_add", [Implements<Graph_Routine>,
    Implements<Graph_Differentiable>, Implements<Graph_Indexing>]> {
  let summary = "Adds updates to `base` at run-time indices along one axis";
  let description = [{
    `updates` has the shape of `base`, but for that axis; `indices` has its rank, and broadcasts
    to its shape. Repeated indices add up, in a fixed order. An `f32` base takes 16-bit updates too.

    ```mlir
    %sums = graph.scatter_add %base, %keep, %rows axis 0
        : tensor<32x64xf32>, tensor<3x1xi64>, tensor<3x64xf32>
    ```
  }];
  let arguments = (ins Graph_Summable:$base, Graph_Indices:$indices, Graph_Summable:$updates,
                       Berth_Int:$axis);
  let results = (outs Graph_Summable:$result);
  let assemblyFormat = [{
    $base `,` $indices `,` $updates `axis` $axis attr-dict `:` type(operands)
  }];
}

def Graph_NonzeroOp : Graph_Op<"nonzero", [Pure, Implements<Graph_Composite>]> {
  let summary = "The row-major positions of the elements that are true";
  let description = [{
    If the result's size is a new name, their count is its value for the rest of the call. Any other
    size must equal the count. A count that does not fit stops the step with an error.

    ```mlir
    %chosen = graph.nonzero %mask : tensor<8xi1> to !bounded.tensor<count[0, 8] x i64>
    ```
  }];
  let arguments = (ins Graph_Booleans:$mask);
  let results = (outs Graph_Indices:$result);
  let assemblyFormat = "$mask attr-dict `:` type($mask) `to` type($result)";
  let hasVerifier = 1;
}

def Graph_CheckIndexOp : Graph_Op<"check_index", [Implements<Graph_Routine>]> {
  let summary = "Stops the step, with all state unchanged, if an index is out of range";
  let description = [{
    The compiler adds one for each op that takes indices.

    ```mlir
    graph.check_index %labels from 0 to 10 or -100 : tensor<8xi64>
    ```
  }];
  let arguments = (ins Graph_Indices:$indices, Berth_Size:$lower, Berth_Size:$upper,
                       OptionalAttr<Berth_Int>:$allowed);
  let assemblyFormat = [{
    $indices `from` custom<Size>($lower) `to` custom<Size>($upper) (`or` $allowed^)?
    attr-dict `:` type($indices)
  }];
}
