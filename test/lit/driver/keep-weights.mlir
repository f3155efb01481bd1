// A run never replaces good weights by fewer or by worse, nor trains over the wrong ones.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %{tensors} base gain=F32:2:3 root=F32:2:4
// RUN: %{tensors} ones x=F32:2:1
// RUN: %{tensors} zeros x=F32:2:0
// RUN: cp base original
// DEFINE: %{train} = berth train %s --steps 1

// RUN: not %{train} --data ones --weights base --save base 2>&1 | FileCheck %s --check-prefix=LOST
// RUN: cmp base original
// LOST: --save would replace 'base', which holds frozen weights

// RUN: %{train} --data ones --weights base --save trained
// RUN: not %{train} --data ones --weights trained 2>&1 | FileCheck %s --check-prefix=OTHER
// OTHER: 'trained' was trained over other frozen weights: its 'gain'

// At zero the loss is finite, and its gradient is not.
// RUN: cp trained good
// RUN: not %{train} --data zeros --weights base --save trained 2>&1 | FileCheck %s --check-prefix=NAN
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
