// RUN: berth-opt %s --split-input-file --widen-halves | FileCheck %s

// CHECK-LABEL: func.func @a_sum_is_rounded_once
// CHECK-NEXT:  %[[WIDE:.*]] = graph.cast %arg0 : tensor<8x4xbf16> to tensor<8x4xf32>
// CHECK-NEXT:  %[[SUM:.*]] = graph.sum %[[WIDE]]
// CHECK-NEXT:  graph.cast %[[SUM]] : tensor<4xf32> to tensor<4xbf16>
func.func @a_sum_is_rounded_once(%x: tensor<8x4xbf16>) -> tensor<4xbf16> {
  %y = graph.sum %x over [0] : tensor<8x4xbf16>
  return %y : tensor<4xbf16>
}

// -----

// The rounding between the two stays, as in eager.
// CHECK-LABEL: func.func @layers_and_functions_work_in_f32
// CHECK:       graph.softmax {{.*}}xf32>
// CHECK-NEXT:  graph.cast {{.*}} to tensor<8xbf16>
// CHECK-NEXT:  graph.cast {{.*}} to tensor<8xf32>
// CHECK-NEXT:  graph.tanh {{.*}}xf32>
func.func @layers_and_functions_work_in_f32(%x: tensor<8xbf16>) -> tensor<8xbf16> {
  %y = graph.softmax %x axis 0 : tensor<8xbf16>
  %z = graph.tanh %y : tensor<8xbf16>
  return %z : tensor<8xbf16>
}

// -----

// CHECK-LABEL: func.func @products_and_single_steps_stay
// CHECK-NOT:   graph.cast
func.func @products_and_single_steps_stay(%x: tensor<1x1x4x4xbf16>) -> tensor<1x1x4x4xbf16> {
  %product = graph.matmul %x, %x : tensor<1x1x4x4xbf16>
  %sum = graph.add %product, %x : tensor<1x1x4x4xbf16>
  %y = graph.attention %sum, %x, %x
      : tensor<1x1x4x4xbf16>, tensor<1x1x4x4xbf16>, tensor<1x1x4x4xbf16>
  return %y : tensor<1x1x4x4xbf16>
}
