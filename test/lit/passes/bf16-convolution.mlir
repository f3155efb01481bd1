// RUN: berth-opt %s --split-input-file --widen-bf16 --simplify=expand-layers --bind-entries \
// RUN:   --form-kernels=target=cuda | FileCheck %s

// The routine may use TF32 only where that rounds nothing.
// CHECK:       plan.routine
// CHECK-SAME:  wereBf16
// CHECK-LABEL: func.func @widened
func.func @widened(%x: tensor<1x2x8xbf16>, %w: tensor<4x2x3xbf16>) -> tensor<1x4x6xbf16>
    attributes {graph.entry = "evaluate"} {
  %y = graph.convolution %x, %w : tensor<1x2x8xbf16>, tensor<4x2x3xbf16>
  return %y : tensor<1x4x6xbf16>
}

// -----

// CHECK-NOT:   wereBf16
// CHECK-LABEL: func.func @half_widened
// CHECK-NOT:   wereBf16
func.func @half_widened(%x: tensor<1x2x8xbf16>, %w: tensor<4x2x3xf32>) -> tensor<1x4x6xf32>
    attributes {graph.entry = "evaluate"} {
  %wide = graph.cast %x : tensor<1x2x8xbf16> to tensor<1x2x8xf32>
  %y = graph.convolution %wide, %w : tensor<1x2x8xf32>, tensor<4x2x3xf32>
  return %y : tensor<1x4x6xf32>
}
