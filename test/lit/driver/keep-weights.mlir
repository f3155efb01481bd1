// A run never replaces good weights by fewer or by worse, nor trains over the wrong ones.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %{tensors} base gain=F32:2:3 root=F32:2:4
// RUN: %{tensors} ones x=F32:2:1
// RUN: %{tensors} zeros x=F32:2:0
// RUN: cp base original
// DEFINE: %{train} = berth train %s --steps 1

// No output takes the place of an input or of another output, by whatever name.
// RUN: cp %s model.mlir && ln -s base link
// RUN: not %{train} --data ones --weights base --save link 2> log
// RUN: not %{train} --data ones --weights base --save ./ones --overwrite 2>> log
// RUN: not berth train model.mlir --data ones --weights base --save model.mlir 2>> log
// RUN: not %{train} --data ones --weights base --profile base 2>> log
// RUN: not %{train} --data ones --weights base --save both --profile both 2>> log
// RUN: not %{train} --data ones --weights base --profile original 2>> log
// RUN: FileCheck %s --check-prefix=LOST < log
// RUN: cmp base original && cmp %s model.mlir
// LOST: --save would replace 'link', which is given as --weights
// LOST: --save would replace './ones', which is given as --data
// LOST: --save would replace 'model.mlir', which is given as the model
// LOST: --profile would replace 'base', which is given as --weights
// LOST: --profile would replace 'both', which is given as --save
// LOST: 'original'

// RUN: %{train} --data ones --weights base --save trained
// RUN: not %{train} --data ones --weights trained 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: 'trained' was trained over other frozen weights: its 'gain'

// RUN: not %{train} --data ones --weights base --save trained 2>&1 \
// RUN:   | FileCheck %s --check-prefix=EARLIER
// EARLIER: --save would replace 'trained', which this run did not resume

// At zero the loss is finite, and its gradient is not.
// RUN: cp trained good
// RUN: not %{train} --data zeros --weights base --save trained --overwrite 2>&1 \
// RUN:   | FileCheck %s --check-prefix=NAN
// RUN: cmp trained good
// NAN: 'root' holds NaN, so 'trained' is left as it was

graph.parameter @gain frozen : tensor<2xf32> = dense<1.0>
graph.parameter @root trainable : tensor<2xf32>

func.func @train(%x: tensor<2xf32> {graph.name = "x"}) -> tensor<f32> {
  %gain = graph.read @gain : tensor<2xf32>
  %root = graph.read @root : tensor<2xf32>
  %square = graph.mul %root, %x : tensor<2xf32>
  %side = graph.sqrt %square : tensor<2xf32>
  %scaled = graph.mul %side, %gain : tensor<2xf32>
  %loss = graph.mean %scaled over [0] : tensor<2xf32>
  return %loss : tensor<f32>
}
