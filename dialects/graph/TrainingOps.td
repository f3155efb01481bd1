// Ops that passes add. They are not part of the model format, and a model may not contain them.

def Graph_Internal : NativeOpTrait<"Internal"> {
  let cppNamespace = "::berth::graph";
}

def Graph_SaveOp : Graph_Op<"save", [Graph_Internal, Pure, SameOperandsAndResultType,
                                     Implements<Graph_HasAxes>]> {
  let summary = "Keeps a forward value for backward";
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}

def Graph_BackwardOp : Graph_Op<"backward", [Graph_Internal]> {
  let summary = "Begins backward, and gives the cotangents of the entry's results";
  let description = "`of` lists the results that they belong to. Later ops are all backward.";
  let arguments = (ins DenseI64ArrayAttr:$of);
  let results = (outs Variadic<Graph_Floats>:$cotangents);
  let assemblyFormat = "`of` $of attr-dict (`:` type($cotangents)^)?";
}

def Graph_GradientOp : Graph_Op<"gradient", [Graph_Internal]> {
  let summary = "The whole gradient of a parameter, or of an argument given by number";
  let arguments = (ins AnyAttrOf<[FlatSymbolRefAttr, I64Attr]>:$of, Graph_Floats:$value);
  let assemblyFormat = "$of `,` $value attr-dict `:` type($value)";
}

def Graph_UniformOp : Graph_Op<"uniform", [Graph_Internal, Pure,
                                           Implements<Graph_Pointwise, ["getElementCost"]>]> {
  let summary = "`graph.random`, as a function of the random state and a site number";
  let arguments = (ins Graph_Indices:$state, Berth_Int:$site);
  let results = (outs Graph_Draws:$result);
  let assemblyFormat = "$state `site` $site attr-dict `:` type($state) `to` type($result)";
}

def Graph_GemmOp : Graph_InferredOp<"gemm", [Graph_Internal, Implements<Graph_Routine>,
                                             Graph_KeepsHalves]> {
  let summary = "`alpha * lhs @ rhs + addend`, on operands of one rank from 2 to 4";
  let description = [{
    The result has the addend's element type, which may be wider than the factors'. With `tf32`, a
    GPU may round f32 factors to TF32. `exact` stands for the matmul's `graph.exact`. On the CPU,
    `rhs` may be f32 beside a 16-bit `lhs`, and is then rounded as it is read.
  }];
  let arguments = (ins Graph_Factors:$lhs, Graph_Factors:$rhs, Optional<Graph_Factors>:$addend,
                       DefaultValuedAttr<F64Attr, "1.0">:$alpha, UnitAttr:$exact, UnitAttr:$tf32);
  let results = (outs Graph_Factors:$result);
  let assemblyFormat = [{
    $lhs `,` $rhs (`plus` $addend^)? attr-dict `:` type($lhs) `,` type($rhs) (`,` type($addend)^)?
  }];
  let extraClassDeclaration = [{
    bool roundsRhs() { return getLhs().getType().getElementType() != getRhs().getType().getElementType(); }
  }];
}

defvar Graph_AttentionInputs = (ins Graph_Factors:$query, Graph_Factors:$key, Graph_Factors:$value,
                                    Optional<Graph_Tensor>:$mask, Optional<Graph_Indices>:$seeds,
                                    Optional<Graph_Indices>:$query_tags,
                                    Optional<Graph_Indices>:$key_tags);
defvar Graph_AttentionSettings = (ins F64Attr:$scale, UnitAttr:$causal,
                                      OptionalAttr<DenseI64ArrayAttr>:$window,
                                      OptionalAttr<Berth_Int>:$relations,
                                      OptionalAttr<F64Attr>:$dropout);
defvar Graph_AttentionTraits = [Graph_Internal, AttrSizedOperandSegments, Graph_KeepsHalves,
                                Implements<Graph_Routine>];
defvar Graph_AttentionFormat = "$query `,` $key `,` $value (`mask` $mask^)? (`seeds` $seeds^)? " #
                               "(`tags` $query_tags^ `and` $key_tags)? ";

def Graph_AttentionForwardOp : Graph_InferredOp<"attention_forward", Graph_AttentionTraits> {
  let summary = "Attention, and the log-sum-exp of each row of scores";
  let description = [{
    The tags broadcast to [batch, heads, queries or keys, tags]. With them, a query sees only the
    keys whose tags stand to its own as `relations` says; see runtime/abi/AttentionTags.h.
  }];
  let arguments = !con(Graph_AttentionInputs, Graph_AttentionSettings);
  let results = (outs Graph_Factors:$out, Graph_F32s:$log_sum_exp);
  let assemblyFormat = Graph_AttentionFormat # "attr-dict `:` type(operands)";
}

def Graph_AttentionBackwardOp : Graph_InferredOp<"attention_backward", Graph_AttentionTraits> {
  let summary = "The cotangents of attention's query, key and value";
  let arguments = !con(Graph_AttentionInputs,
                       (ins Graph_Factors:$out, Graph_F32s:$log_sum_exp, Graph_Factors:$d_out),
                       Graph_AttentionSettings);
  let results = (outs Graph_Factors:$d_query, Graph_Factors:$d_key, Graph_Factors:$d_value);
  let assemblyFormat = Graph_AttentionFormat #
                       "`,` $out `,` $log_sum_exp `,` $d_out attr-dict `:` type(operands)";
}

def Graph_PieceOp : Graph_Op<"piece", [Graph_Internal, Pure, Implements<Graph_Pointwise>]> {
  let summary = "One of the pieces that follow `start` along an axis";
  let description = [{
    `number` is a scalar that a loop carries, and that counts pieces from 0. They lie `pitch` apart,
    which by default is their size.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Indices:$number, Berth_Int:$axis,
                       Berth_Size:$start, OptionalAttr<Berth_Size>:$pitch);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $number `of` $input `axis` $axis `from` custom<Size>($start) attr-dict `:` type($number) `,` type($input)
    `to` type($result)
  }];
}

def Graph_SetSizeOp : Graph_Op<"set_size", [Graph_Internal, Implements<Graph_Routine>]> {
  let summary = "Gives a size its value, which each kernel that has the size reads from the result";
  let arguments = (ins Berth_Size:$size, Graph_Count:$value);
  let results = (outs Graph_Count:$result);
  let assemblyFormat = "custom<Size>($size) `to` $value attr-dict";
}

def Graph_LiveRowsOp : Graph_Op<"live_rows",
    [Graph_Internal, Pure, AllTypesMatch<["input", "result"]>, Implements<Graph_HasAxes>,
     Implements<Graph_Pointwise>, Implements<Graph_Differentiable>]> {
  let summary = "The same value, where it enters or leaves work that only some rows need";
  let description = [{
    `mask` broadcasts to the input, and says which. All masks of one `set` have the same elements.
    A value that leaves may have zeros in its other rows.
  }];
  let arguments = (ins Graph_Tensor:$input, Graph_Booleans:$mask, Berth_Int:$set, UnitAttr:$enters);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = [{
    $input (`enters` $enters^):(`leaves`)? $set `by` $mask attr-dict `:` type($input) `,` type($mask)
  }];
}

def Graph_CopyOp : Graph_Op<"copy", [Graph_Internal, Pure, SameOperandsAndResultType,
                                     Implements<Graph_Pointwise>]> {
  let summary = "The same value, stored row-major in memory of its own";
  let arguments = (ins Graph_Tensor:$input);
  let results = (outs Graph_Tensor:$result);
  let assemblyFormat = "$input attr-dict `:` type($input)";
}
