// RUN: berth-opt %s --fold-dequantize --differentiate --verify-diagnostics --split-input-file \
// RUN:   | FileCheck %s

graph.parameter @codes frozen : tensor<24x32xi8>
graph.parameter @scales frozen : tensor<24x1xf32>
graph.parameter @x trainable : tensor<5x64xf32>

// CHECK-NOT: graph.dequantize
// CHECK:     graph.grouped_quantized nf4 {{.*}} transposed : {{.*}} to tensor<5x8xf32>
// CHECK:     graph.grouped_quantized nf4 {{[^t]*}} : {{.*}} to tensor<5x64xf32>
func.func @train(%groups: tensor<5xi64>) -> tensor<f32> {
  %x = graph.read @x : tensor<5x64xf32>
  %codes = graph.read @codes : tensor<24x32xi8>
  %scales = graph.read @scales : tensor<24x1xf32>
  %rows = graph.dequantize nf4 %codes, %scales : tensor<24x32xi8>, tensor<24x1xf32>
  %stack = graph.reshape %rows : tensor<24x64xf32> to tensor<3x8x64xf32>
  %experts = graph.transpose %stack [0, 2, 1] : tensor<3x8x64xf32>
  %y = graph.grouped_matmul %x, %experts, %groups
      : tensor<5x64xf32>, tensor<3x64x8xf32>, tensor<5xi64>
  %loss = graph.sum %y over [0, 1] : tensor<5x8xf32>
  return %loss : tensor<f32>
}

// -----

func.func @train(%x: tensor<5x4xf32>, %w: tensor<3x4x8xf32>, %groups: tensor<6xi64>) {
  // expected-error @+1 {{need a matrix with as many rows}}
  %y = graph.grouped_matmul %x, %w, %groups : tensor<5x4xf32>, tensor<3x4x8xf32>, tensor<6xi64>
  return
}
