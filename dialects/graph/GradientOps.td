// Ops with which a model gives derivatives of its own.

def Graph_InterceptOp : Graph_Op<"intercept", [AllTypesMatch<["input", "result"]>,
                                               MemoryEffects<[MemAlloc]>]> {
  let summary = "The same value, whose gradient goes to `graph.cotangent` and no further";
  let description = [{
    With the next two ops, this gives a value a derivative of the model's own. They follow forward,
    in the order of backward, and the ops between them may read any value. This reverses a gradient:

    ```mlir
    %y = graph.intercept %x : tensor<8xf32>
    %loss = graph.sum %y over [0] : tensor<8xf32>
    %dy = graph.cotangent %y : tensor<8xf32>
    %dx = graph.neg %dy : tensor<8xf32>
    graph.backpropagate %dx to %x : tensor<8xf32>
    ```

    The derivative is not known for the values after `lacking`, nor for `input` if nothing reads the
    cotangent. It is an error if a trainable parameter needs one of those.
  }];
  let arguments = (ins Graph_Floats:$input, Variadic<Graph_Floats>:$lacking);
  let results = (outs Res<Graph_Floats, "", [MemAlloc]>:$result);
  let assemblyFormat = [{
    $input (`lacking` $lacking^)? attr-dict `:` type($input) (`,` type($lacking)^)?
  }];
}

def Graph_CotangentOp : Graph_Op<"cotangent", [InferTypeOpAdaptor]> {
  let summary = "The gradients that have reached intercepted values since they were last read";
  let description = [{
    One that no gradient has reached is zeros. If that is so for all, what follows from them is left
    out, as PyTorch leaves out a `backward` that nothing calls. An entry that trains may also write
    or return what it computes from a cotangent.
  }];
  let arguments = (ins Variadic<Graph_Floats>:$intercepted);
  let results = (outs Variadic<Graph_Floats>:$cotangents);
  let assemblyFormat = "$intercepted attr-dict `:` type($intercepted)";
  let hasVerifier = 1;
}

def Graph_BackpropagateOp : Graph_Op<"backpropagate", [AllTypesMatch<["gradient", "target"]>]> {
  let summary = "Adds to the gradient of a value, from where it flows on as usual";
  let description = [{
    `target` may be computed only for this, as checkpointing does, but not from a cotangent. A
    `gradient` that depends on no cotangent goes with the `graph.cotangent` before it.
  }];
  let arguments = (ins Graph_Floats:$gradient, Graph_Floats:$target);
  let assemblyFormat = "$gradient `to` $target attr-dict `:` type($gradient)";
}

def Graph_StraightThroughOp : Graph_Op<"straight_through", [Pure, SameOperandsAndResultType,
    Graph_Broadcasting, Graph_KeepsHalves, Implements<Graph_HasAxes>, Implements<Graph_Composite>,
    Implements<Graph_Differentiable, ["passesGradient"]>]> {
  let summary = "The first value, whose gradient goes to the second";
  let arguments = (ins Graph_Floats:$value, Graph_Floats:$recipient);
  let results = (outs Graph_Floats:$result);
  let assemblyFormat = "$value `,` $recipient attr-dict `:` type($result)";
}
