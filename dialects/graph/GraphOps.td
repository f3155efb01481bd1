// Every op of the graph dialect.

#ifndef BERTH_GRAPH_OPS
#define BERTH_GRAPH_OPS

include "dialects/graph/GraphBase.td"
include "dialects/graph/GraphInterfaces.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Graph_Op<string mnemonic, list<Trait> traits = []> : Op<Graph_Dialect, mnemonic, traits>;

class Implements<Interface interface, list<string> overrides = []>
    : DeclareOpInterfaceMethods<!cast<OpInterface>(interface), overrides>;

// A pure op whose result type follows from its operands. Inference doubles as its verifier.
class Graph_InferredOp<string mnemonic, list<Trait> traits = []>
    : Graph_Op<mnemonic, traits # [Pure, InferTypeOpAdaptor, Implements<Graph_HasAxes>]>;

include "dialects/graph/StateOps.td"
include "dialects/graph/ElementwiseOps.td"
include "dialects/graph/MovementOps.td"
include "dialects/graph/ReductionOps.td"
include "dialects/graph/LayerOps.td"
include "dialects/graph/GradientOps.td"
include "dialects/graph/TrainingOps.td"
include "dialects/graph/WindowOps.td"
include "dialects/graph/QuantizedOps.td"
include "dialects/graph/GroupedOps.td"

#endif
