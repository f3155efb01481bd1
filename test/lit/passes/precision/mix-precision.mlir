// RUN: berth-opt %s --mix-precision | FileCheck %s

graph.parameter @w frozen : tensor<4x4xf32>
graph.parameter @bias trainable : tensor<4xf32>
graph.buffer @frequencies : tensor<4x4xf32>

// The weight is rounded before its transpose, which the routine can then read through.
// CHECK-LABEL: func.func @a_layer_gives_bf16_and_a_residual_stays_f32
// CHECK:       %[[W:.*]] = graph.read @w
// CHECK:       %[[HALF:.*]] = graph.cast %[[W]]
// CHECK-NEXT:  graph.transpose %[[HALF]]
// CHECK-NEXT:  %[[PRODUCT:.*]] = graph.matmul {{.*}} : tensor<8x4xbf16>, tensor<4x4xbf16>
// CHECK:       %[[BIASED:.*]] = graph.add %[[PRODUCT]], {{.*}} : tensor<8x4xbf16>, tensor<4xbf16>
// CHECK-NEXT:  %[[WIDE:.*]] = graph.cast %[[BIASED]]
// CHECK-NEXT:  graph.add %[[WIDE]], %arg0 : tensor<8x4xf32>
func.func @a_layer_gives_bf16_and_a_residual_stays_f32(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %w = graph.read @w : tensor<4x4xf32>
  %bias = graph.read @bias : tensor<4xf32>
  %t = graph.transpose %w [1, 0] : tensor<4x4xf32>
  %product = graph.matmul %x, %t : tensor<8x4xf32>, tensor<4x4xf32>
  %biased = graph.add %product, %bias : tensor<8x4xf32>, tensor<4xf32>
  %y = graph.add %biased, %x : tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}

// CHECK-LABEL: func.func @a_table_and_an_exact_product_stay
// CHECK-NOT:   bf16
func.func @a_table_and_an_exact_product_stay(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %frequencies = graph.read @frequencies : tensor<4x4xf32>
  %angles = graph.matmul %x, %frequencies : tensor<8x4xf32>, tensor<4x4xf32>
  %w = graph.read @w : tensor<4x4xf32>
  %y = graph.matmul %angles, %w {graph.exact} : tensor<8x4xf32>, tensor<4x4xf32>
  return %y : tensor<8x4xf32>
}
