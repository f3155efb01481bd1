add_subdirectory(solvers)

set(LLVM_TARGET_DEFINITIONS Passes.td)
mlir_tablegen(Passes.h.inc -gen-pass-decls -name Berth)
add_public_tablegen_target(BerthPassesGenerated)

berth_library(BerthPasses
  Rewriting.cpp
  State.cpp
  autodiff/Differentiate.cpp
  autodiff/GradientFlow.cpp
  autodiff/PackBooleans.cpp
  autodiff/PackedBits.cpp
  autodiff/Phases.cpp
  autodiff/PruneFrozen.cpp
  autodiff/PruneSaved.cpp
  autodiff/ResultSets.cpp
  autodiff/SavedValues.cpp
  autodiff/TraceGradients.cpp
  buffers/AssignBuffers.cpp
  buffers/ComputeLiveness.cpp
  buffers/DirectWrites.cpp
  buffers/PackArena.cpp
  kernels/BindEntries.cpp
  kernels/BodyBuilder.cpp
  kernels/FormKernels.cpp
  kernels/Fusion.cpp
  kernels/GpuWorkspace.cpp
  kernels/KernelTable.cpp
  kernels/Layout.cpp
  kernels/LoopSpace.cpp
  kernels/PadProducts.cpp
  kernels/SplitEntries.cpp
  kernels/SplitReductions.cpp
  kernels/Storage.cpp
  kernels/Workspace.cpp
  model/CheckModel.cpp
  model/CheckTotals.cpp
  model/GuardIndices.cpp
  model/SeedRandom.cpp
  optimizer/AccumulateGradients.cpp
  optimizer/AttachOptimizer.cpp
  optimizer/BatchDependence.cpp
  optimizer/ClipGradients.cpp
  optimizer/Linearity.cpp
  optimizer/SkipNonfinite.cpp
  optimizer/WeighCalls.cpp
  precision/AllowTf32.cpp
  precision/MixPrecision.cpp
  precision/SplitFactors.cpp
  precision/WidenBf16.cpp
  quantize/FoldDequantize.cpp
  quantize/QuantizeWeights.cpp
  quantize/WeightView.cpp
  schedule/CostModel.cpp
  schedule/EntryDataflow.cpp
  schedule/EntryOrder.cpp
  schedule/HoistUpdates.cpp
  schedule/Rematerialize.cpp
  schedule/Stages.cpp
  simplify/ElementRanges.cpp
  simplify/FoldIndices.cpp
  simplify/FoldIntoRoutines.cpp
  simplify/PushSlices.cpp
  simplify/Selection.cpp
  simplify/Simplify.cpp
  simplify/SimplifyAttention.cpp
  stream/Cut.cpp
  stream/Slab.cpp
  stream/SlabLoops.cpp
  stream/Stream.cpp
  stream/UnrollLoops.cpp
  LINK BerthDialects BerthSolvers
  DEPENDS BerthPassesGenerated)

add_subdirectory(verify)
