// Berth's passes, in the order in which the pipeline first runs them.

#ifndef BERTH_PASSES
#define BERTH_PASSES

include "mlir/Pass/PassBase.td"

// `needs` is the Stage of IR that the pass takes. On any other, it gives an error.
class ModulePass<string flag, string needs> : Pass<flag, "::mlir::ModuleOp"> {
  string stage = needs;
  let baseClass = "::berth::StagedPass<::berth::Stage::" # needs # ">";
  let dependentDialects = ["::berth::graph::GraphDialect", "::berth::plan::PlanDialect",
                           "::mlir::arith::ArithDialect", "::mlir::math::MathDialect"];
}

defvar targetOption = Option<"target", "target", "::berth::TargetKind", "::berth::TargetKind::Cpu",
    "The machine that runs the kernels", [{::llvm::cl::values(
      clEnumValN(::berth::TargetKind::Cpu, "cpu", "CPU"),
      clEnumValN(::berth::TargetKind::Cuda, "cuda", "NVIDIA GPU"))}]>;

defvar capabilityOption = Option<"capability", "capability", "int64_t", "90",
    "The GPU's compute capability: 90 for sm_90">;
defvar roomOption = Option<"room", "room", "int64_t", "::berth::Target::ampleRoom",
    "The bytes that a routine on a GPU may take only to run faster">;

defvar offloadOption = Option<"offload", "offload", "::berth::Offload", "::berth::Offload::None",
    "Where tensors may wait", [{::llvm::cl::values(
      clEnumValN(::berth::Offload::None, "none", "nowhere"),
      clEnumValN(::berth::Offload::Host, "host", "in the host's memory"),
      clEnumValN(::berth::Offload::File, "file", "in files"))}]>;

def InlineCalls : ModulePass<"inline-calls", "Any"> {
  let summary = "Replaces each call by its callee's body, and leaves only the entries";
}

def CheckModel : ModulePass<"check-model", "Any"> {
  let summary = "Rejects IR that is well formed, but is not a model";
}

def ChooseTraining : ModulePass<"choose-training", "Model"> {
  let summary = "Changes which parameters train";
  let options = [
    ListOption<"train", "train", "std::string", "Patterns for the only ones that do">,
    ListOption<"freeze", "freeze", "std::string", "Patterns for those that do not">,
  ];
}

def ResizeBatch : ModulePass<"resize-batch", "Model"> {
  let summary = "Gives the model another batch size, to plan with";
  let options = [Option<"batch", "batch", "int64_t", "1", "The new size">];
}

def AddEvaluation : ModulePass<"add-evaluation", "Model"> {
  let summary = "Derives an entry that evaluates from one that trains";
  let options = [Option<"byName", "by-name", "bool", "false",
                        "Only a function named `evaluate` makes that needless">];
}

def ChooseEntry : ModulePass<"choose-entry", "Model"> {
  let summary = "Keeps one entry, in all its shapes, to run for its results alone";
  let options = [Option<"entry", "entry", "std::string", "", "Its name">];
}

def VaryBatch : ModulePass<"vary-batch", "Model"> {
  let summary = "Lets a fixed batch be shorter, with the results that a model of that size gives";
}

def TraceSamples : ModulePass<"trace-samples", "Model"> {
  let summary = "Finds how the results of several batches join into those of all their samples";
  let options = [Option<"counts", "counts", "bool", "false",
                        "Also return what each mean divides by">];
}

def TraceGradients : ModulePass<"trace-gradients", "Model"> {
  let summary = "Finds which parameters get a gradient, and refuses a path that lacks a derivative";
}

def LowerUnsigned : ModulePass<"lower-unsigned", "Model"> {
  let summary = "Replaces ui8 by i8 with the same bits";
}

def QuantizeWeights : ModulePass<"quantize-weights", "Model"> {
  let summary = "Replaces the frozen weights of matmuls by codes and scales";
  let options = [
    Option<"format", "format", "std::string", [{"nf4"}], "int8 or nf4">,
    ListOption<"skip", "skip", "std::string", "Patterns for the names of weights to leave alone">,
  ];
}

def GuardIndices : ModulePass<"guard-indices", "Model"> {
  let summary = "Adds a range check before each lookup by run-time indices";
}

def WeighCalls : ModulePass<"weigh-calls", "Model"> {
  let summary = "Finds the weight with which training calls add up to their joined batch";
  let options = [Option<"f16", "f16", "bool", "false", "Products are yet to be rounded to f16">];
}

def MixPrecision : ModulePass<"mix-precision", "Model"> {
  let summary = "Rounds the factors of f32 products to 16 bits, as autocast does";
  let options = [Option<"f16", "f16", "bool", "false", "To f16, and not bf16">];
}

def WidenHalves : ModulePass<"widen-halves", "Unbound"> {
  let summary = "Moves sums, norms and functions of 16-bit floats to f32, and rounds their results";
  let options = [targetOption];
}

def FoldDequantize : ModulePass<"fold-dequantize", "Model"> {
  let summary = "Lets products and embeddings read a quantized matrix without expanding it";
}

def Simplify : ModulePass<"simplify", "Any"> {
  let summary = "Folds constants and identities, and merges equal values";
  let options = [
    Option<"merge", "merge", "bool", "true",
           "Merge equal values; off once backward redoes forward's work">,
    Option<"expandLayers", "expand-layers", "bool", "false",
           "Also expand the composite ops that have a derivative of their own">,
  ];
}

def FoldIndices : ModulePass<"fold-indices", "Model"> {
  let summary = "Does index arithmetic that needs no input, and drops checks that cannot fail";
}

def SimplifyAttention : ModulePass<"simplify-attention", "Model"> {
  let summary = "Folds computed masks and expanded grouped keys back into attention";
}

def SeedRandom : ModulePass<"seed-random", "Model"> {
  let summary = "Makes random numbers a pure function of a state buffer, so that they can be redone";
}

def PushEdits : ModulePass<"push-edits", "Model"> {
  let summary = "Moves an edit of a few rows past the product or lookup, so that no table is copied";
}

def PushSlices : ModulePass<"push-slices", "Model"> {
  let summary = "Moves slices towards their producers, so that unused rows are never computed";
}

def MarkRows : ModulePass<"mark-rows", "Model"> {
  let summary = "Fences in the work that padding and ignored labels leave dead";
  let options = [targetOption,
                 Option<"always", "always", "bool", "false", "Even where the products are small">];
}

def Differentiate : ModulePass<"differentiate", "Model"> {
  let summary = "Appends backward to each entry that trains, saving every value that crosses";
}

def PruneFrozen : ModulePass<"prune-frozen", "Differentiated"> {
  let summary = "Drops gradient work that reaches no trainable parameter";
}

def CheckTotals : ModulePass<"check-totals", "Unbound"> {
  let summary = "Rejects a model whose bytes or FLOPs could overflow 64 bits";
}

def FoldIntoRoutines : ModulePass<"fold-into-routines", "Graph"> {
  let summary = "Lets matmul and scatter scale, transpose and accumulate their results";
  let options = [targetOption];
}

def PruneSaved : ModulePass<"prune-saved", "Differentiated"> {
  let summary = "Saves the fewest bytes from which backward can cheaply redo what it reads";
}

def ScaleLoss : ModulePass<"scale-loss", "Differentiated"> {
  let summary = "Multiplies the loss's cotangent by a scale, so that f16 gradients do not vanish";
  let options = [Option<"initial", "initial", "double", "65536", "The scale's first value">];
}

def AccumulateGradients : ModulePass<"accumulate-gradients", "Differentiated"> {
  let summary = "Sums weighted gradients over calls and ranks, for an entry that applies their mean";
  let options = [
    Option<"calls", "calls", "int64_t", "1", "How many training calls make an update">,
    Option<"dataParallel", "data-parallel", "bool", "false", "Also sum over ranks">,
  ];
}

def ClipGradients : ModulePass<"clip-gradients", "Differentiated"> {
  let summary = "Measures the norm of all gradients together, and scales them down to a threshold";
  let options = [
    Option<"maxNorm", "max-norm", "double", "0", "The threshold's first value; 0 only measures">,
    Option<"flagNonfinite", "flag-nonfinite", "bool", "false",
           "Also say whether the norm is infinite or NaN">,
    Option<"unscale", "unscale", "bool", "false", "First divide them by the loss's scale">,
  ];
}

def AttachOptimizer : ModulePass<"attach-optimizer", "Differentiated"> {
  let summary = "Turns gradients into updates, as ordinary ops";
  let options = [
    Option<"optimizer", "optimizer", "::berth::Optimizer", "::berth::Optimizer::AdamW",
        "The update rule", [{::llvm::cl::values(
          clEnumValN(::berth::Optimizer::None, "none", "add to NAME.grad"),
          clEnumValN(::berth::Optimizer::Sgd, "sgd", "SGD"),
          clEnumValN(::berth::Optimizer::Momentum, "momentum", "SGD with momentum"),
          clEnumValN(::berth::Optimizer::Adam, "adam", "Adam"),
          clEnumValN(::berth::Optimizer::AdamW, "adamw", "AdamW"),
          clEnumValN(::berth::Optimizer::AdamW8bit, "adamw8bit", "AdamW with 8-bit state"))}]>,
  ];
}

def SkipNonfinite : ModulePass<"skip-nonfinite", "Updated"> {
  let summary = "Leaves the state as it was when the gradients are not finite";
  let options = [Option<"buffers", "buffers", "bool", "true", "The model's own buffers too">];
}

def AdaptScale : ModulePass<"adapt-scale", "Updated"> {
  let summary = "Lowers the loss's scale after a skipped update, and raises it after many others";
}

def SetHyperparameters : ModulePass<"set-hyperparameters", "Updated"> {
  let summary = "Changes the first values of hyperparameters";
  let options = [ListOption<"settings", "settings", "std::string", "Each as NAME=NUMBER">];
}

def AllowTf32 : ModulePass<"allow-tf32", "Unbound"> {
  let summary = "Lets f32 products of what 16-bit products have rounded use a GPU's tensor cores";
}

def SplitFactors : ModulePass<"split-factors", "Unbound"> {
  let summary = "Gives an adapter's large result in bf16 at once, from factors split in two bf16";
}

def BindEntries : ModulePass<"bind-entries", "Updated"> {
  let summary = "Turns state, arguments, results and constants into bindings";
}

def SendAway : ModulePass<"send-away", "Bound"> {
  let summary = "Gives the state that may wait outside the device its home there";
  let options = [
    offloadOption,
    Option<"shards", "shards", "int64_t", "1", "How many ranks divide the state">,
  ];
}

def Stream : ModulePass<"stream", "Bound"> {
  let summary = "Runs work that is independent along an axis as a loop over pieces";
  let options = [
    Option<"pieces", "pieces", "int64_t", "1", "How many pieces the largest region runs in">,
    Option<"limit", "limit", "int64_t", "0",
           "The bytes above which a routine's result is made in pieces; 0 for no limit">,
    Option<"stretch", "stretch", "bool", "false",
           "Whether the largest region's pieces grow when its other sizes are below their bounds">,
  ];
}

def SkipRows : ModulePass<"skip-rows", "Bound"> {
  let summary = "Runs fenced work on its live rows alone";
}

def CutState : ModulePass<"cut-state", "Bound"> {
  let summary = "Lets large tensors that wait outside the device pass through it in pieces";
  let options = [Option<"limit", "limit", "int64_t", "0", "The most bytes of a piece">];
}

def PackBooleans : ModulePass<"pack-booleans", "Graph"> {
  let summary = "Saves booleans eight to a byte";
}

def SplitReductions : ModulePass<"split-reductions", "Graph"> {
  let summary = "Reduces over leading axes in two stages, so that threads can share the first";
  let options = [targetOption];
}

def PadProducts : ModulePass<"pad-products", "Graph"> {
  let summary = "Pads the odd sizes of large products, which a GPU's tensor cores cannot take";
  let options = [
    roomOption,
    Option<"tf32", "tf32", "bool", "false", "Whether every f32 product uses tensor cores">,
    capabilityOption,
  ];
}

def FormKernels : ModulePass<"form-kernels", "Expanded"> {
  let summary = "Chooses what is stored and how it lies, and fuses the rest into kernels";
  let options = [
    targetOption,
    Option<"threads", "threads", "int64_t", "1", "The most CPU threads, each with its workspace">,
    capabilityOption,
    roomOption,
  ];
}

def HoistUpdates : ModulePass<"hoist-updates", "Kernels"> {
  let summary = "Moves each update of state up into backward, so that its gradient dies early";
}

def InsertTransfers : ModulePass<"insert-transfers", "Kernels"> {
  let summary = "Fetches what launches read of state that is away, and stores what they write";
}

def Rematerialize : ModulePass<"rematerialize", "Kernels"> {
  let summary = "Drops tensors and computes them again, until at most `limit` bytes are live";
  let options = [
    targetOption,
    offloadOption,
    Option<"limit", "limit", "int64_t", "0", "The most bytes live at once; 0 for the fewest found">,
  ];
}

def UnrollLoops : ModulePass<"unroll-loops", "Kernels"> {
  let summary = "Writes out each iteration of each loop, as launches of the same kernels";
}

def SplitEntries : ModulePass<"split-entries", "Unrolled"> {
  let summary = "Makes forward and backward separate entries, joined by a block of saved tensors";
  let options = [targetOption];
}

def AssignBuffers : ModulePass<"assign-buffers", "Unrolled"> {
  let summary = "Gives each result a buffer: a binding, a dying operand's, or a new one";
}

def ComputeLiveness : ModulePass<"compute-liveness", "Buffers"> {
  let summary = "Finds the launches during which each buffer is in use";
}

def OverlapTransfers : ModulePass<"overlap-transfers", "Buffers"> {
  let summary = "Starts transfers early and waits for them late, as far as memory allows";
  let options = [
    targetOption,
    Option<"threads", "threads", "int64_t", "1", "The most CPU threads">,
    capabilityOption,
    Option<"limit", "limit", "int64_t", "0", "The most bytes that this may make live at once">,
  ];
}

def PackArena : ModulePass<"pack-arena", "Buffers"> {
  let summary = "Gives each buffer an offset in the arena";
  let options = [targetOption];
}

def VerifyPlan : ModulePass<"verify-plan", "Any"> {
  let summary = "Replays the plan over bytes, and checks that every read finds its value";
}

#endif
