// The plan dialect: kernels, the order in which they run, and where their tensors lie.

#ifndef BERTH_PLAN_OPS
#define BERTH_PLAN_OPS

include "dialects/Common.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def Plan_Dialect : Dialect {
  let name = "plan";
  let cppNamespace = "::berth::plan";
  let summary = "Kernels, buffers and offsets; internal, and free to change";
  let description = [{
    A planned module holds bindings, kernels, and entries.
    Every tensor is dense and row-major: views exist only as the strides with which kernels read.

    Tensors stay SSA values to the end. Buffers are added beside them, as the places where
    launches put their results, so a checker can replay an entry and ask whether each operand is
    still where it was put.

    | attribute | on | meaning |
    |---|---|---|
    | `plan.redone` | a launch or loop | It repeats work that forward has done. |
    | `plan.forward` | a launch | It belongs to forward, though a loop has put it after the boundary. |
    | `plan.sizes` | the module | The symbols that callers set, in the order of the runtime's table. |
    | `plan.ranks` | the module | How many ranks share the bindings whose space is `ranks`. |
    | `plan.piece` | a read | It takes a part of a large binding, and no kernel may span it. |
    | `plan.counts` | a kernel | The symbols that the step computes. Its last operands hold their values. |
    | `plan.iterations` | a launch | Its iteration of each loop that was around it, outermost first. |

    Where [sizes vary](sizes.md), offsets and bytes are those of the bounds.
  }];
  let dependentDialects = ["::berth::bounded::BoundedDialect"];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def Plan_Buffer : TypeDef<Plan_Dialect, "Buffer"> {
  let mnemonic = "buffer";
  let summary = "A range of bytes that holds one tensor at a time";
}

def Plan_ViewAttr : AttrDef<Plan_Dialect, "View"> {
  let mnemonic = "view";
  let summary = "A strided window on a tensor, in elements";
  // As attributes, so that a walk finds their atoms: a broadcast has sizes that no type shows.
  let parameters = (ins "::mlir::Attribute":$offsetAttr, "::berth::bounded::SizesAttr":$sizesAttr,
                        "::berth::bounded::SizesAttr":$stridesAttr);
  let extraClassDeclaration = [{
    Size getOffset() const { return bounded::sizeOf(getOffsetAttr()); }
    ::llvm::ArrayRef<Size> getSizes() const { return getSizesAttr().getValues(); }
    ::llvm::ArrayRef<Size> getStrides() const { return getStridesAttr().getValues(); }
  }];
  let hasCustomAssemblyFormat = 1;
}

def Plan_AccumulationAttr : AttrDef<Plan_Dialect, "Accumulation"> {
  let mnemonic = "accumulation";
  let summary = "The training calls that an update follows, whether they also sum over ranks, and "
                "their accumulators' names, in the lists that are summed over ranks at once";
  let parameters = (ins "int64_t":$calls, "bool":$dataParallel, "::mlir::ArrayAttr":$buckets);
  let assemblyFormat = "`<` struct(params) `>`";
}

class Plan_Enum<string name, string summary, list<string> cases>
    : I32EnumAttr<name, summary,
                  !foreach(i, !range(cases), I32EnumAttrCase<cases[i], i>)> {
  let cppNamespace = "::berth::plan";
}

def Plan_Role : Plan_Enum<"Role", "what a binding holds", [
    "frozen", "trainable", "buffer", "constant", "optimizer", "hyperparameter",
    "input", "output", "gradient", "saved", "accumulator"]>;

def Plan_EntryKind : Plan_Enum<"EntryKind", "what an entry does", [
    "train", "evaluate", "forward", "backward", "update", "split"]>;

def Plan_Family : Plan_Enum<"Family", "the kind of arithmetic that a routine does", [
    "other", "matmul", "quantized_matmul", "attention", "convolution"]>;

def Plan_Pacing : Plan_Enum<"Pacing", "how the host starts a routine's work", [
    "phases", "one_job", "by_counts"]>;

def Plan_Space : Plan_Enum<"Space", "where a tensor lies", ["device", "host", "file", "ranks"]>;

def Plan_Motion : Plan_Enum<"Motion", "what a launch does about a transfer", [
    "fetch", "store", "wait"]>;

def Plan_Combiner : Plan_Enum<"Combiner", "how a reduction combines elements", [
    "sum", "product", "max", "min"]>;

def Plan_KernelOpInterface : OpInterface<"KernelOpInterface"> {
  let cppNamespace = "::berth::plan";
  let description = "A symbol that `plan.launch` can run.";
  let methods = [
    InterfaceMethod<"The types of the operands and results.",
                    "::mlir::FunctionType", "getSignature">,
    InterfaceMethod<"Whether the result may start at the operand's address. False is always safe.",
                    "bool", "mayOverwrite", (ins "unsigned":$result, "unsigned":$operand)>,
    InterfaceMethod<"The scratch bytes that a launch needs.", "int64_t", "getWorkspaceBytes",
                    (ins), [{}], [{ return 0; }]>,
    InterfaceMethod<"Matmul, convolution and attention FLOPs.", "int64_t", "getFlops",
                    (ins), [{}], [{ return 0; }]>,
    InterfaceMethod<"Whether it can stop the step, so that no state may change before it.",
                    "bool", "canFault", (ins), [{}], [{ return false; }]>,
  ];
}

class Plan_Op<string mnemonic, list<Trait> traits = []> : Op<Plan_Dialect, mnemonic, traits>;

//===----------------------------------------------------------------------===//
// Bindings and kernels
//===----------------------------------------------------------------------===//

def Plan_BindingOp : Plan_Op<"binding", [Symbol]> {
  let summary = "A tensor outside the arena, reached through the table of bindings";
  let description = [{
    The symbol is the name that users see. The initializer is a dense value, `#graph.normal` or
    `#graph.uniform`. A `saved` binding is a block of bytes, whose tensors lie at offsets. `owner`,
    `slot` and `group` are as in `berth_tensor_info`, so that nothing need be read from a name.
    Only a `plan.transfer` can reach a binding whose `space` is not the device.

    ```mlir
    plan.binding @w frozen : tensor<4x2xf32> = #graph.normal<0.02> {aliases = ["head.w"]}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Plan_Role:$role,
                       TypeAttrOf<Berth_Tensor>:$type, OptionalAttr<AnyAttr>:$initializer,
                       OptionalAttr<StrArrayAttr>:$aliases, OptionalAttr<StrAttr>:$owner,
                       OptionalAttr<StrAttr>:$slot, OptionalAttr<Berth_Int>:$group,
                       DefaultValuedAttr<Plan_Space, "Space::device">:$space);
  let assemblyFormat = [{
    $sym_name $role (`in` $space^)? `:` $type (`=` $initializer^)? attr-dict
  }];
  let extraClassDeclaration = [{
    bool isAway() { return getSpace() != Space::device; }
  }];
}

def Plan_TransferOp : Plan_Op<"transfer", [Symbol,
    DeclareOpInterfaceMethods<Plan_KernelOpInterface>]> {
  let summary = "A kernel that moves a tensor between the device and another space";
  let description = [{
    A `fetch` takes a tensor in `space` and gives its copy on the device, and a `store` does the
    reverse. Both only start the copy. A `wait` takes the operand and the result of one, and ends
    it; until then, nothing may change the first or touch the second. Copies are made in the order
    in which they start. Of a binding that ranks share, a transfer that is `local` moves this rank's
    part and reaches no other rank.

    ```mlir
    plan.transfer @fetch_0 fetch file : (tensor<8x4xf32>) -> tensor<8x4xf32>
    plan.transfer @wait_1 wait file : (tensor<8x4xf32>, tensor<8x4xf32>) -> ()
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Plan_Motion:$motion, Plan_Space:$space,
                       TypeAttrOf<FunctionType>:$signature, UnitAttr:$local);
  let assemblyFormat = "$sym_name $motion $space (`local` $local^)? `:` $signature attr-dict";
  let hasVerifier = 1;
}

def Plan_RoutineOp : Plan_Op<"routine", [Symbol,
    DeclareOpInterfaceMethods<Plan_KernelOpInterface, ["canFault"]>]> {
  let summary = "A kernel that calls a routine of the runtime library";
  let description = [{
    `views` has an entry for each tensor parameter of the routine, operands first. An absent
    optional operand is its element type instead of a view, and has no place in the signature.
    `settings` fills the struct named by `settings_type`, in order, as `[name, value]` pairs.
    `overwrites` lists the operands that result 0 may replace, and `addend` is the view that it
    equals if it sums no terms. On a GPU, it starts about `nodes`
    kernels, and takes `slowdown` times as long over its FLOPs as it would with more workspace. Its
    `family` says how the cost model reads its views. By its `pacing`, it has several `phases`, is
    `one_job` whose tasks can pause, or is started `by_counts` that the host reads from the step.

    ```mlir
    plan.routine @k0 : (tensor<8x4xf32>, tensor<2x4xf32>) -> tensor<8x2xf32>
        calls "matmul" with "Matmul" [["alpha", 1.0]]
        views [#plan.view<[8, 4] by [4, 1] at 0>, #plan.view<[4, 2] by [1, 4] at 0>, f32,
               #plan.view<[8, 2] by [2, 1] at 0>]
        as matmul {flops = 128, workspace_bytes = 65536}
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$signature,
                       StrAttr:$callee, StrAttr:$settings_type, ArrayAttr:$settings,
                       ArrayAttr:$views, DefaultValuedAttr<DenseI64ArrayAttr, "{}">:$overwrites,
                       DefaultValuedAttr<Berth_Int, "0">:$flops,
                       DefaultValuedAttr<Berth_Int, "0">:$workspace_bytes,
                       DefaultValuedAttr<Berth_Int, "1">:$nodes,
                       DefaultValuedAttr<F64Attr, "1.0">:$slowdown,
                       DefaultValuedAttr<Plan_Family, "Family::other">:$family,
                       OptionalAttr<Berth_Int>:$addend,
                       DefaultValuedAttr<Plan_Pacing, "Pacing::phases">:$pacing);
  let assemblyFormat = [{
    $sym_name `:` $signature `calls` $callee `with` $settings_type $settings `views` $views
    (`as` $family^)? (`paced` $pacing^)? attr-dict
  }];
  let extraClassDeclaration = [{
    /// A flag or a count among the settings; 0 if it is absent.
    uint64_t getSetting(::llvm::StringRef name);
  }];
  let hasVerifier = 1;
}

def Plan_FusedOp : Plan_Op<"fused", [Symbol, IsolatedFromAbove, NoTerminator, SingleBlock,
    DeclareOpInterfaceMethods<Plan_KernelOpInterface>]> {
  let summary = "A generated kernel: scalar arithmetic over rows, with reductions along lanes";
  let description = [{
    The loops are `rows`, which are independent, and then `lanes`, which `plan.reduce` combines.
    The body is a pure graph of `arith` and `math` ops on scalars; the emitters choose the loop
    nest. A store with a non-zero stride along a lane happens for each lane; any other, once a
    row. A row's loads of an element come before its stores to that element.

    ```mlir
    plan.fused @k1 : (tensor<8x4xf32>) -> tensor<8xf32> rows [8] lanes [4] {
      %x = plan.load 0 by [4, 1] at 0 : f32
      %sum = plan.reduce sum %x : f32
      plan.store %sum to 0 by [1, 0] : f32
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, TypeAttrOf<FunctionType>:$signature,
                       Bounded_SizesAttr:$rows, Bounded_SizesAttr:$lanes);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    $sym_name `:` $signature `rows` custom<Sizes>($rows) `lanes` custom<Sizes>($lanes)
    attr-dict-with-keyword $body_region
  }];
  let hasRegionVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Inside a fused kernel. Strides have an entry for each loop: rows, then lanes.
//===----------------------------------------------------------------------===//

def Plan_Scalar : AnyTypeOf<[AnyFloat, AnySignlessInteger]>;

class Plan_BodyOp<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [HasParent<"FusedOp">]>;

def Plan_IndexOp : Plan_BodyOp<"index", [Pure]> {
  let summary = "A linear function of the loop counters";
  let arguments = (ins Bounded_SizesAttr:$strides, Berth_Size:$offset);
  let results = (outs I64:$result);
  let assemblyFormat = "`by` custom<Sizes>($strides) `at` custom<Size>($offset) attr-dict";
}

def Plan_LoadOp : Plan_BodyOp<"load", [Pure, AttrSizedOperandSegments]> {
  let summary = "An element of an operand";
  let description = "Where `guard` is false nothing is read, and the result is zero.";
  let arguments = (ins Berth_Int:$source, Bounded_SizesAttr:$strides, Berth_Size:$offset,
                       Optional<I64>:$shift, Optional<I1>:$guard);
  let results = (outs Plan_Scalar:$result);
  let assemblyFormat = [{
    $source `by` custom<Sizes>($strides) `at` custom<Size>($offset) (`plus` $shift^)?
    (`if` $guard^)? attr-dict `:` type($result)
  }];
}

def Plan_StoreOp : Plan_BodyOp<"store"> {
  let summary = "Sets an element of a result";
  let arguments = (ins Plan_Scalar:$value, Berth_Int:$destination, Bounded_SizesAttr:$strides);
  let assemblyFormat = [{
    $value `to` $destination `by` custom<Sizes>($strides) attr-dict `:` type($value)
  }];
}

def Plan_ReduceOp : Plan_BodyOp<"reduce", [Pure, SameOperandsAndResultType]> {
  let summary = "Combines a value over all lanes of a row; max and min propagate NaN";
  let arguments = (ins Plan_Combiner:$combiner, Plan_Scalar:$value);
  let results = (outs Plan_Scalar:$result);
  let assemblyFormat = "$combiner $value attr-dict `:` type($value)";
}

//===----------------------------------------------------------------------===//
// Entries
//===----------------------------------------------------------------------===//

def Plan_EntryOp : Plan_Op<"entry", [Symbol, IsolatedFromAbove, NoRegionArguments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Something that a model can run";
  let description = [{
    | field | meaning |
    |---|---|
    | `inputs`, `outputs` | Its bindings, in the order of the model's signature |
    | `accumulation` | Of the update, and of no other entry |
    | `saved`, `backwards` | Of a `split` entry, which is forward and its backwards until `split-entries`: its block, and the name and the cotangents of each backward |
    | `loops` | For each loop that was unrolled, its count of pieces, its location, and whether its pieces stretch |
    | `seconds` | The cost model's estimate of one call |
    | `arena_bytes` | The end of its highest allocation, once it is packed |
    | `spill_bytes` | Likewise, of those that are `away` |

    ```mlir
    plan.entry @train train attributes {inputs = [@train.x], outputs = [@train.loss]} {
      ...
      plan.return
    }
    ```
  }];
  let arguments = (ins SymbolNameAttr:$sym_name, Plan_EntryKind:$kind,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$inputs,
                       OptionalAttr<FlatSymbolRefArrayAttr>:$outputs,
                       OptionalAttr<Plan_AccumulationAttr>:$accumulation,
                       OptionalAttr<FlatSymbolRefAttr>:$saved, OptionalAttr<ArrayAttr>:$backwards,
                       OptionalAttr<ArrayAttr>:$loops, OptionalAttr<F64Attr>:$seconds,
                       OptionalAttr<ConfinedAttr<Berth_Int, [IntNonNegative]>>:$arena_bytes,
                       DefaultValuedAttr<Berth_Int, "0">:$spill_bytes);
  let regions = (region SizedRegion<1>:$body);
  let assemblyFormat = "$sym_name $kind attr-dict-with-keyword $body";
  let skipDefaultBuilders = 1;
  let builders = [OpBuilder<(ins "::llvm::StringRef":$name, "EntryKind":$kind)>];
  let extraClassDeclaration = [{
    ::mlir::Block &front() { return getBody().front(); }
    ::llvm::SmallVector<::mlir::StringAttr> getInputNames();
    ::llvm::SmallVector<::mlir::StringAttr> getOutputNames();
  }];
  let hasVerifier = 1;
}

def Plan_ReturnOp : Plan_Op<"return", [Pure, Terminator, HasParent<"EntryOp">]> {
  let summary = "Ends an entry";
  let assemblyFormat = "attr-dict";
}

class Plan_BindingUser<string mnemonic, list<Trait> traits = []>
    : Plan_Op<mnemonic, traits # [DeclareOpInterfaceMethods<SymbolUserOpInterface>]>;

defvar Plan_BindingPlace = (ins FlatSymbolRefAttr:$binding,
                                DefaultValuedAttr<Berth_Int, "0">:$offset);

def Plan_ReadOp : Plan_BindingUser<"read", [Pure]> {
  let summary = "What a binding holds when the entry starts";
  let arguments = Plan_BindingPlace;
  let results = (outs Berth_Tensor:$result);
  let assemblyFormat = "$binding (`at` $offset^)? attr-dict `:` type($result)";
}

def Plan_WriteOp : Plan_BindingUser<"write"> {
  let summary = "What a binding must hold when the entry ends; it runs nothing";
  let arguments = !con(Plan_BindingPlace, (ins Berth_Tensor:$value));
  let assemblyFormat = "$binding (`at` $offset^)? `,` $value attr-dict `:` type($value)";
}

def Plan_BoundOp : Plan_BindingUser<"bound", [Pure]> {
  let summary = "A binding's memory, as a place for a result";
  let arguments = Plan_BindingPlace;
  let results = (outs Plan_Buffer:$result);
  let assemblyFormat = "$binding (`at` $offset^)? attr-dict";
}

def Plan_AllocOp : Plan_Op<"alloc"> {
  let summary = "Bytes of the arena";
  let description = [{
    `live` is the half-open range of launches, counted from 0, during which they are in use. Those
    that are `away` lie in a second arena, outside the device, where tensors of the step can wait.

    ```mlir
    %buffer = plan.alloc 1024 live [3, 9] at 4096
    ```
  }];
  let arguments = (ins Berth_Int:$bytes, OptionalAttr<DenseI64ArrayAttr>:$live,
                       OptionalAttr<Berth_Int>:$offset, UnitAttr:$away);
  let results = (outs Plan_Buffer:$result);
  let assemblyFormat = "$bytes (`away` $away^)? (`live` $live^)? (`at` $offset^)? attr-dict";
}

def Plan_LaunchOp : Plan_Op<"launch", [AttrSizedOperandSegments,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs a kernel";
  let description = [{
    Once buffers are assigned, `into` has one for each result.

    ```mlir
    %y = plan.launch @k0(%x, %w) into (%buffer) using %workspace
        : (tensor<8x4xf32>, tensor<2x4xf32>) -> tensor<8x2xf32>
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$kernel, Variadic<Berth_Tensor>:$inputs,
                       Variadic<Plan_Buffer>:$destinations, Optional<Plan_Buffer>:$workspace);
  let results = (outs Variadic<Berth_Tensor>:$results);
  let assemblyFormat = [{
    $kernel `(` $inputs `)` (`into` ` ` `(` $destinations^ `)`)? (`using` $workspace^)? attr-dict
    `:` functional-type($inputs, $results)
  }];
}

def Plan_LoopOp : Plan_Op<"loop", [RecursiveMemoryEffects, SingleBlock,
                                   AllTypesMatch<["initial", "results"]>]> {
  let summary = "Runs its body `count` times, carrying tensors from each iteration to the next";
  let description = [{
    The body may use any tensor from outside. Loops are unrolled before buffers are assigned, so
    each carried tensor replaces its predecessor as any other result would.

    ```mlir
    %total = plan.loop 4 (%zeros) : tensor<8xf32> {
    ^bb0(%carried: tensor<8xf32>):
      %next = graph.add %carried, %x : tensor<8xf32>
      plan.yield %next : tensor<8xf32>
    }
    ```
  }];
  let arguments = (ins ConfinedAttr<Berth_Int, [IntPositive]>:$count,
                       Variadic<Berth_Tensor>:$initial);
  let results = (outs Variadic<Berth_Tensor>:$results);
  let regions = (region SizedRegion<1>:$body_region);
  let assemblyFormat = [{
    $count ` ` `(` $initial `)` `:` type($initial) attr-dict-with-keyword $body_region
  }];
  let hasRegionVerifier = 1;
}

def Plan_YieldOp : Plan_Op<"yield", [Pure, Terminator, HasParent<"LoopOp">]> {
  let summary = "What a loop carries into its next iteration, or returns after its last";
  let arguments = (ins Variadic<Berth_Tensor>:$carried);
  let assemblyFormat = "$carried attr-dict `:` type($carried)";
}

def Plan_BoundaryOp : Plan_Op<"boundary"> {
  let summary = "Where forward ends and backward begins; it runs nothing";
  let assemblyFormat = "attr-dict";
}

#endif
