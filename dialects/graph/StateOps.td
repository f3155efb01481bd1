// Where values come from: parameters, buffers, constants and random numbers.

def Graph_ParameterOp : Graph_Op<"parameter", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "A named weight, frozen or trainable";
  let description = [{
    The initializer is `#graph.normal`, `#graph.uniform` or `dense<...>`; without one, the weight
    must be loaded. `aliases` are other names of a tied weight. Parameters of one `group` share
    their optimizer's hyperparameters.

    ```mlir
    graph.parameter @"wte.weight" frozen : tensor<50257x768xf32> {aliases = ["lm_head.weight"]}
    graph.parameter @w trainable : tensor<4x2xf32> = #graph.normal<0.02>
    graph.parameter @bias trainable : tensor<2xf32> = dense<0.0> {group = 1}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Graph_Training:$training,
                       TypeAttrOf<Graph_Tensor>:$type, OptionalAttr<AnyAttr>:$initializer,
                       OptionalAttr<StrArrayAttr>:$aliases,
                       DefaultValuedAttr<ConfinedAttr<Berth_Int, [IntNonNegative]>, "0">:$group);
  let assemblyFormat = "$sym_name $training `:` custom<StateType>($type, $initializer) attr-dict";
  let hasVerifier = 1;
}

def Graph_BufferOp : Graph_Op<"buffer", [Symbol, HasParent<"::mlir::ModuleOp">]> {
  let summary = "Named state without a gradient, which entries may write";
  let description = [{
    ```mlir
    graph.buffer @running_mean : tensor<64xf32> = dense<0.0>
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<Graph_Tensor>:$type,
                       OptionalAttr<AnyAttr>:$initializer, OptionalAttr<StrArrayAttr>:$aliases,
                       // Those of a plan.binding, for state that a pass has added.
                       OptionalAttr<StrAttr>:$role, OptionalAttr<StrAttr>:$owner,
                       OptionalAttr<StrAttr>:$slot, OptionalAttr<Berth_Int>:$group);
  let assemblyFormat = "$sym_name `:` custom<StateType>($type, $initializer) attr-dict";
  let hasVerifier = 1;
}

def Graph_ReadOp : Graph_Op<"read", [Pure, Implements<SymbolUserOpInterface>]> {
  let summary = "The value that a parameter or buffer has when the entry starts";
  let arguments = (ins FlatSymbolRefAttr:$state);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$state attr-dict `:` type($result)";
}

def Graph_WriteOp : Graph_Op<"write", [Implements<SymbolUserOpInterface>]> {
  let summary = "Gives a buffer the value that it will have when the entry ends";
  let description = [{
    An entry writes a buffer at most once, and its reads never see the write.

    ```mlir
    graph.write @running_mean, %updated : tensor<64xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$state, Graph_Tensor:$value);
  let assemblyFormat = "$state `,` $value attr-dict `:` type($value)";
}

def Graph_DenseAttr
    : ElementsAttrBase<CPred<"::llvm::isa<::mlir::DenseIntOrFPElementsAttr>($_self)">,
                       "dense elements"> {
  let storageType = "::mlir::DenseElementsAttr";
  let returnType = "::mlir::DenseElementsAttr";
}

def Graph_ConstantOp : Graph_Op<"constant", [Pure, ConstantLike,
    AllTypesMatch<["value", "result"]>]> {
  let summary = "A literal tensor";
  let description = [{
    A constant with one repeated value takes no memory, and its sizes may vary.

    ```mlir
    %half = graph.constant dense<0.5> : tensor<f32>
    ```
  }];
  let arguments = (ins Graph_DenseAttr:$value);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "attr-dict $value";
  let hasFolder = 1;
  let hasVerifier = 1;
}

def Graph_IotaOp : Graph_Op<"iota", [Pure, Implements<Graph_Pointwise>]> {
  let summary = "The vector 0, 1, 2, ...";
  let description = [{
    ```mlir
    %positions = graph.iota : tensor<512xi64>
    ```
  }];
  let results = (outs Graph_Indices:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Graph_SizeOp : Graph_Op<"size", [Pure, Implements<Graph_Pointwise>]> {
  let summary = "The value that a size has in this call, as a `tensor<i64>`";
  let description = [{
    ```mlir
    %positions = graph.size batch[8] * length[512]
    ```
  }];
  let arguments = (ins Berth_Size:$size);
  let results = (outs Graph_Count:$result);
  let assemblyFormat = "custom<Size>($size) attr-dict";
  let hasFolder = 1;
}

def Graph_RandomOp : Graph_Op<"random", [MemoryEffects<[MemAlloc]>]> {
  let summary = "Uniform random numbers in [0, 1), or random bits, new for each op and each call";
  let description = [{
    They depend only on the buffer `random.state` (a seed and a count of calls), on which op this
    is, and on the element's position, so redoing them is exact and saves nothing. An `i64` has 64
    random bits. Ops of one entry that name the same `draw` get the same numbers.

    ```mlir
    %noise = graph.random : tensor<8x4xf32>
    ```
  }];
  let arguments = (ins OptionalAttr<Berth_Int>:$draw);
  let results = (outs Res<Graph_Draws, "", [MemAlloc]>:$result);
  let assemblyFormat = "(`draw` $draw^)? attr-dict `:` type($result)";
}
