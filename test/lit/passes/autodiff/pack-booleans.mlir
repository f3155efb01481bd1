// RUN: berth plan %s --json | FileCheck %s

// Packing comes after bindings are declared, so it may add no constant that needs one. The ReLU
// keeps a bit for each of its 4096 elements, and the other matmul is frozen.
// CHECK: "saved_bytes": 512,
graph.parameter @w trainable : tensor<4x64xf32>
graph.parameter @v frozen : tensor<64x2xf32>
func.func @train(%x: tensor<64x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x64xf32>
  %v = graph.read @v : tensor<64x2xf32>
  %hidden = graph.matmul %x, %w : tensor<64x4xf32>, tensor<4x64xf32>
  %active = graph.relu %hidden : tensor<64x64xf32>
  %y = graph.matmul %active, %v : tensor<64x64xf32>, tensor<64x2xf32>
  %loss = graph.sum %y over [0, 1] : tensor<64x2xf32>
  return %loss : tensor<f32>
}
