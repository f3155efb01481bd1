// The graph dialect, and the attributes and types that its ops share.

#ifndef BERTH_GRAPH_BASE
#define BERTH_GRAPH_BASE

include "dialects/Common.td"
include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/BuiltinAttributeInterfaces.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Graph_Dialect : Dialect {
  let name = "graph";
  let cppNamespace = "::berth::graph";
  let summary = "Models, as users read and write them";
  let description = [{
    One file is a whole model: parameters and buffers at the top level, and a `func.func` for
    each entry. Elements are `bf16`, `f16`, `f32`, `f64`, `i64`, `i32`, `i8` (all signed), `i1`, or
    `ui8`, which can be moved, compared and cast, but has no arithmetic. Axes count from 0.

    ```mlir
    graph.parameter @w trainable : tensor<4x2xf32> = #graph.normal<0.02>
    func.func @train(%x: tensor<8x4xf32> {graph.name = "x"}) -> tensor<f32> {
      %w = graph.read @w : tensor<4x2xf32>
      %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
      %square = graph.mul %y, %y : tensor<8x2xf32>
      %loss = graph.mean %square over [0, 1] : tensor<8x2xf32>
      return %loss : tensor<f32>
    }
    ```

    A `tensor` has static sizes. In a `!bounded.tensor`, [some vary](../guide/shapes.md) from call to
    call. `length[512]` is a size from 1 to 512, and `length[2, 512]` starts at 2. A name has the
    same range everywhere. An argument's type brings it in, or else `graph.nonzero` computes it.
    Sizes combine by `+`, `-`, `*`, `floordiv` by a number, and parentheses. An op must fit its
    operands at every size, and one that varies broadcasts only against itself and 1.

    ```mlir
    #length = #bounded.size<length[512]>
    !tokens = !bounded.tensor<batch[8] x #length x i64>
    %targets = graph.slice %tokens axis 1 from 1 to #length : !tokens
    ```

    | attribute | on | meaning |
    |---|---|---|
    | `graph.version = 1` | the module | The format version; 1 when absent. |
    | `graph.layouts = [...]` | the module | Where `berth.export` found the weights in [other libraries' files](../guide/checkpoints.md#pretrained-weights). |
    | `graph.entry = "train"` | a function | The default: a training step. The first result is the scalar loss, and others are only returned. |
    | `graph.entry = "evaluate"` | a function | Forward only; nothing is saved. |
    | `graph.entry = "split"` | a function | Forward and backward as separate calls, for any results. |
    | `graph.variant_of = @train` | a function | The same entry as that one, for [other shapes](../guide/shapes.md). |
    | `graph.name = "x"` | an argument or result | Its name in data files and the C API. The defaults are `input0`, `input1`, ... and `loss` or `output0`, `output1`, ... |
    | `graph.wrt` | an argument | Its gradient is an output too. |
    | `graph.exact` | an op | [Mixed precision](../guide/precision.md) leaves it in `f32`. |

    Any other attribute is an error, as is one that an op does not have.

    A location of the form `loc("h.0.attn"("model.py":41:1))` gives an op a module path and a
    source line, for errors and reports.

    A function may `call` another, but not itself, however indirectly. The callee's body takes the
    call's place, as if it were pasted there. A function that is `private` or is called is no entry,
    unless it has `graph.entry`, or is public and names its inputs. If all are private, those that
    nothing calls are the entries.

    ```mlir
    %h = call @block(%x, %w) : (!hidden, !weight) -> !hidden loc("h.0")
    ```

    The name in a call's location starts the module path of the callee's ops. By default it is the
    callee's own, with a number if the caller calls it more than once: `block.0`, `block.1`, ...
  }];
  let dependentDialects = ["::berth::bounded::BoundedDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasConstantMaterializer = 1;
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let hasRegionResultAttrVerify = 1;
}

class Graph_Attr<string name, string keyword> : AttrDef<Graph_Dialect, name> {
  let mnemonic = keyword;
}

def Graph_NormalAttr : Graph_Attr<"Normal", "normal"> {
  let summary = "Initializer: normal random numbers with mean 0 and this standard deviation";
  let parameters = (ins APFloatParameter<"">:$exact_deviation);
  let extraClassDeclaration = [{
    double getDeviation() const { return getExactDeviation().convertToDouble(); }
  }];
  let hasCustomAssemblyFormat = 1;
}

def Graph_UniformAttr : Graph_Attr<"Uniform", "uniform"> {
  let summary = "Initializer: uniform random numbers from `low` up to `high`";
  let parameters = (ins APFloatParameter<"">:$exact_low, APFloatParameter<"">:$exact_high);
  let extraClassDeclaration = [{
    double getLow() const { return getExactLow().convertToDouble(); }
    double getHigh() const { return getExactHigh().convertToDouble(); }
  }];
  let hasCustomAssemblyFormat = 1;
}

def Graph_Predicate : I32EnumAttr<"Predicate", "comparison", [
    I32EnumAttrCase<"eq", 0>, I32EnumAttrCase<"ne", 1>, I32EnumAttrCase<"lt", 2>,
    I32EnumAttrCase<"le", 3>, I32EnumAttrCase<"gt", 4>, I32EnumAttrCase<"ge", 5>]> {
  let cppNamespace = "::berth::graph";
}

def Graph_Training : I32EnumAttr<"Training", "whether a parameter learns", [
    I32EnumAttrCase<"frozen", 0>, I32EnumAttrCase<"trainable", 1>]> {
  let cppNamespace = "::berth::graph";
}

def Graph_Quantization : I32EnumAttr<"Quantization", "how a weight is coded", [
    I32EnumAttrCase<"int8", 0>, I32EnumAttrCase<"nf4", 1>, I32EnumAttrCase<"fp4", 2>]> {
  let cppNamespace = "::berth::graph";
}

class Graph_TensorOf<list<Type> elements, string what>
    : ShapedContainerType<elements, Berth_Tensor.predicate, "", "::berth::TensorType"> {
  let summary = "statically shaped or bounded tensor of " # what;
}

def Graph_Tensor : Graph_TensorOf<[BF16, F16, F32, F64, I64, I32, I8, UI8, I1],
                                  "bf16, f16, f32, f64, i64, i32, i8, ui8 or i1">;
def Graph_Numbers : Graph_TensorOf<[BF16, F16, F32, F64, I64, I32, I8],
                                   "bf16, f16, f32, f64, i64, i32 or i8">;
def Graph_Floats : Graph_TensorOf<[BF16, F16, F32, F64], "bf16, f16, f32 or f64">;
def Graph_Bits : Graph_TensorOf<[I64, I32, I8, I1], "i64, i32, i8 or i1">;
def Graph_Summable : Graph_TensorOf<[BF16, F16, F32, F64, I64], "bf16, f16, f32, f64 or i64">;
def Graph_F32s : Graph_TensorOf<[F32], "f32">;
def Graph_Draws : Graph_TensorOf<[F32, I64], "f32 or i64">;
def Graph_Factors : Graph_TensorOf<[BF16, F16, F32], "bf16, f16 or f32">;
def Graph_Indices : Graph_TensorOf<[I64], "i64">;
def Graph_Booleans : Graph_TensorOf<[I1], "i1">;

def Graph_Count : Type<And<[Graph_Indices.predicate, HasAnyRankOfPred<[0]>]>, "tensor<i64>",
                       "::berth::TensorType">,
    BuildableType<"::berth::TensorType::get({}, $_builder.getI64Type())">;

class Graph_Trait<string name> : NativeOpTrait<name> {
  let cppNamespace = "::berth::graph";
}
def Graph_Contraction : Graph_Trait<"Contraction">;
def Graph_NoDerivative : Graph_Trait<"NoDerivative">;
def Graph_KeepsHalves : Graph_Trait<"KeepsHalves">;

#endif
