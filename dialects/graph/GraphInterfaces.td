// The questions that passes ask of graph ops, so that no pass switches on an op's name.

#ifndef BERTH_GRAPH_INTERFACES
#define BERTH_GRAPH_INTERFACES

include "mlir/IR/OpBase.td"

class Graph_Interface<string name, list<Interface> bases = []> : OpInterface<name, bases> {
  let cppNamespace = "::berth::graph";
}

def Graph_Differentiable : Graph_Interface<"Differentiable"> {
  let description = [{
    An op with a reverse-mode derivative. A `Composite` without one has that of its definition,
    unless it is marked `NoDerivative`. It is an error if a gradient needs to pass any other op.
  }];
  let methods = [
    InterfaceMethod<"Whether a float operand gets a cotangent at all.", "bool", "passesGradient",
                    (ins "unsigned":$operand), [{}], [{ return true; }]>,
    InterfaceMethod<[{
      Builds the cotangent of such an operand from `g`, that of the result. It may keep the
      result's shape where the operand was broadcast.
    }], "::berth::graph::Expr", "pullback", (ins "unsigned":$operand, "::berth::graph::Expr":$g)>,
  ];
}

def Graph_Composite : Graph_Interface<"Composite"> {
  let description = "An op that is defined by simpler ones.";
  let methods = [InterfaceMethod<"Builds the result from simpler ops.",
                                 "::berth::graph::Expr", "expand", (ins "::berth::graph::ExprBuilder &":$b)>];
}

def Graph_HasAxes : Graph_Interface<"HasAxes"> {
  let description = [{
    An op that says how the axes of its operands and results correspond. Given consistent pieces
    of its operands, the same op with the same attributes must compute that piece of its results.
  }];
  let methods = [InterfaceMethod<"An axis without factors is always a safe answer.",
                                 "::berth::graph::AxisSignature", "getAxisSignature">];
}

def Graph_Indexing : Graph_Interface<"Indexing"> {
  let description = "An op that looks elements up by run-time indices, which must be checked.";
  let methods = [InterfaceMethod<"The indices, and the values that they may take.",
                                 "::berth::graph::IndexRange", "getIndexRange">];
}

def Graph_Pointwise : Graph_Interface<"Pointwise"> {
  let description = "An op whose result can be computed an element at a time, inside any kernel.";
  let methods = [
    InterfaceMethod<"Builds the scalar at `position` of the result.", "::mlir::Value",
                    "buildElement", (ins "::berth::graph::ElementBuilder &":$b,
                                         "::llvm::ArrayRef<::berth::graph::Index>":$position)>,
    InterfaceMethod<"Roughly the vector instructions that an element takes.", "int64_t",
                    "getElementCost", (ins), [{}], [{ return 1; }]>,
  ];
}

def Graph_ViewLike : Graph_Interface<"ViewLike"> {
  let description = "An op whose result only rearranges, repeats or omits its operand's elements.";
  let methods = [InterfaceMethod<"The position in the operand of the result's `position`.",
                                 "::berth::graph::Position", "getSourcePosition",
                                 (ins "::berth::graph::IndexAlgebra &":$algebra,
                                      "::llvm::ArrayRef<::berth::graph::Index>":$position)>];
}

def Graph_Reduction : Graph_Interface<"Reduction"> {
  let description = "An op that combines its one operand's elements along some axes.";
  let methods = [
    InterfaceMethod<"The reduced axes, ascending.", "::llvm::ArrayRef<int64_t>", "getAxes">,
    InterfaceMethod<"Whether they stay in the result, with size 1.", "bool", "getKeep">,
    InterfaceMethod<"`sum`, `product`, `max` or `min`.", "::llvm::StringRef", "getCombiner">,
  ];
}

def Graph_Routine : Graph_Interface<"Routine"> {
  let description = "An op that runs as a routine of the runtime library.";
  let methods = [InterfaceMethod<"The call, the layouts that it needs, and its cost.",
                                 "::berth::graph::RoutineCall", "getRoutineCall">];
}

#endif
