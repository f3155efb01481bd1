// RUN: berth-opt %s --simplify | FileCheck %s --check-prefixes=CHECK,MERGE,WHOLE
// RUN: berth-opt %s --simplify='merge=false' | FileCheck %s --check-prefixes=CHECK,APART,WHOLE
// RUN: berth-opt %s --simplify='expand-layers' | FileCheck %s --check-prefixes=CHECK,MERGE,EXPAND

!s = tensor<f32>
!v = tensor<4xf32>
!m = tensor<8x4xf32>

// CHECK-LABEL: func.func @identities_vanish
// CHECK-NEXT:  return %arg0
func.func @identities_vanish(%x: !v) -> !v {
  %zero = graph.constant dense<0.0> : !v
  %one = graph.constant dense<1.0> : !s
  %a = graph.add %zero, %x : !v
  %b = graph.mul %a, %one : !v, !s
  %c = graph.sub %b, %zero : !v
  %d = graph.div %c, %one : !v, !s
  return %d : !v
}

// NaN * 0 is NaN, and 0 - x is not x.
// CHECK-LABEL: func.func @near_identities_stay
// CHECK:       %[[PRODUCT:.*]] = graph.mul %arg0
// CHECK-NEXT:  graph.sub %{{.*}}, %[[PRODUCT]]
func.func @near_identities_stay(%x: !v) -> !v {
  %zero = graph.constant dense<0.0> : !s
  %a = graph.mul %x, %zero : !v, !s
  %b = graph.sub %zero, %a : !s, !v
  return %b : !v
}

// CHECK-LABEL: func.func @widening_identity_becomes_a_broadcast
// CHECK-NEXT:  %[[WIDE:.*]] = graph.broadcast %arg0 : tensor<4xf32> to tensor<8x4xf32>
// CHECK-NEXT:  return %[[WIDE]]
func.func @widening_identity_becomes_a_broadcast(%x: !v) -> !m {
  %zero = graph.constant dense<0.0> : !m
  %y = graph.add %x, %zero : !v, !m
  return %y : !m
}

// -(2 * 3 + 2) = -8.
// CHECK-LABEL: func.func @repeated_constants_are_computed
// CHECK-NEXT:  %[[C:.*]] = graph.constant dense<-8.{{0*}}e+00> : tensor<8x4xf32>
// CHECK-NEXT:  return %[[C]]
func.func @repeated_constants_are_computed() -> !m {
  %two = graph.constant dense<2.0> : !v
  %three = graph.constant dense<3.0> : !m
  %a = graph.mul %two, %three : !v, !m
  %b = graph.add %a, %two : !m, !v
  %c = graph.neg %b : !m
  return %c : !m
}

// CHECK-LABEL: func.func @integer_division_by_zero_is_not_undefined
// CHECK-NOT:   poison
// CHECK:       return
func.func @integer_division_by_zero_is_not_undefined() -> tensor<i64> {
  %one = graph.constant dense<1> : tensor<i64>
  %zero = graph.constant dense<0> : tensor<i64>
  %y = graph.div %one, %zero : tensor<i64>
  return %y : tensor<i64>
}

// CHECK-LABEL: func.func @varied_constants_are_left_to_kernels
// CHECK:       graph.neg
func.func @varied_constants_are_left_to_kernels() -> !v {
  %c = graph.constant dense<[1.0, 2.0, 3.0, 4.0]> : !v
  %y = graph.neg %c : !v
  return %y : !v
}

// CHECK-LABEL: func.func @constant_condition_chooses
// CHECK-NEXT:  return %arg1
func.func @constant_condition_chooses(%x: !v, %y: !v) -> !v {
  %no = graph.constant dense<false> : tensor<4xi1>
  %z = graph.select %no, %x, %y : tensor<4xi1>, !v, !v
  return %z : !v
}

// CHECK-LABEL: func.func @broadcast_moves_after_elementwise_work
// CHECK-NEXT:  %[[EXP:.*]] = graph.exp %arg0 : tensor<4xf32>
// CHECK-NEXT:  graph.broadcast %[[EXP]] : tensor<4xf32> to tensor<8x4xf32>
func.func @broadcast_moves_after_elementwise_work(%x: !v) -> !m {
  %wide = graph.broadcast %x : !v to !m
  %y = graph.exp %wide : !m
  return %y : !m
}

// CHECK-LABEL: func.func @broadcast_stays_before_a_sum
// CHECK-NEXT:  %[[WIDE:.*]] = graph.broadcast %arg0
// CHECK-NEXT:  graph.sum %[[WIDE]]
func.func @broadcast_stays_before_a_sum(%x: !v) -> !v {
  %wide = graph.broadcast %x : !v to !m
  %y = graph.sum %wide over [0] : !m
  return %y : !v
}

// CHECK-LABEL: func.func @implied_broadcast_vanishes
// CHECK-NEXT:  %[[SUM:.*]] = graph.add %arg0, %arg1 : tensor<4xf32>, tensor<8x4xf32>
// CHECK-NEXT:  return %[[SUM]]
func.func @implied_broadcast_vanishes(%x: !v, %y: !m) -> !m {
  %wide = graph.broadcast %x : !v to !m
  %z = graph.add %wide, %y : !m
  return %z : !m
}

// CHECK-LABEL: func.func @opposite_views_cancel
// CHECK-NEXT:  return %arg0
func.func @opposite_views_cancel(%x: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %a = graph.transpose %x [1, 2, 0] : tensor<2x3x4xf32>
  %b = graph.transpose %a [2, 0, 1] : tensor<3x4x2xf32>
  %c = graph.reshape %b : tensor<2x3x4xf32> to tensor<24xf32>
  %d = graph.reshape %c : tensor<24xf32> to tensor<2x3x4xf32>
  return %d : tensor<2x3x4xf32>
}

// The type does not change, but the elements move: axes (0, 1, 2) -> (1, 0, 2) -> (1, 2, 0).
// CHECK-LABEL: func.func @other_transposes_compose
// CHECK-NEXT:  %[[Y:.*]] = graph.transpose %arg0 [1, 2, 0]
// CHECK-NEXT:  return %[[Y]]
func.func @other_transposes_compose(%x: tensor<2x2x2xf32>) -> tensor<2x2x2xf32> {
  %a = graph.transpose %x [1, 0, 2] : tensor<2x2x2xf32>
  %b = graph.transpose %a [0, 2, 1] : tensor<2x2x2xf32>
  return %b : tensor<2x2x2xf32>
}

// CHECK-LABEL: func.func @square_is_a_product
// CHECK-NEXT:  %[[Y:.*]] = graph.mul %arg0, %arg0
// CHECK-NEXT:  return %[[Y]]
func.func @square_is_a_product(%x: !v) -> !v {
  %two = graph.constant dense<2.0> : !s
  %y = graph.pow %x, %two : !v, !s
  return %y : !v
}

// CHECK-LABEL: func.func @general_power_stays
// CHECK:       graph.pow
func.func @general_power_stays(%x: !v) -> !v {
  %exponent = graph.constant dense<2.5> : !s
  %y = graph.pow %x, %exponent : !v, !s
  return %y : !v
}

// CHECK-LABEL: func.func @reducing_one_element_is_a_reshape
// CHECK-NEXT:  %[[Y:.*]] = graph.reshape %arg0 : tensor<4x1xf32> to tensor<4xf32>
// CHECK-NEXT:  return %[[Y]]
func.func @reducing_one_element_is_a_reshape(%x: tensor<4x1xf32>) -> !v {
  %y = graph.max %x over [1] : tensor<4x1xf32>
  return %y : !v
}

// CHECK-LABEL: func.func @reducing_nothing_gives_the_identity
// CHECK-DAG:   %[[ZERO:.*]] = graph.constant dense<0.{{0*}}e+00> : tensor<4xf32>
// CHECK-DAG:   %[[ONE:.*]] = graph.constant dense<1.{{0*}}e+00> : tensor<4xf32>
// CHECK:       return %[[ZERO]], %[[ONE]]
func.func @reducing_nothing_gives_the_identity(%x: tensor<4x0xf32>) -> (!v, !v) {
  %sum = graph.sum %x over [1] : tensor<4x0xf32>
  %product = graph.product %x over [1] : tensor<4x0xf32>
  return %sum, %product : !v, !v
}

// 0 / 0, as in PyTorch.
// CHECK-LABEL: func.func @mean_of_nothing_is_nan
// CHECK-NEXT:  %[[NAN:.*]] = graph.constant dense<0x{{[7F]}}FC00000> : tensor<4xf32>
// CHECK-NEXT:  return %[[NAN]]
func.func @mean_of_nothing_is_nan(%x: tensor<4x0xf32>) -> !v {
  %mean = graph.mean %x over [1] : tensor<4x0xf32>
  return %mean : !v
}

// CHECK-LABEL: func.func @adding_nothing_changes_nothing
// CHECK-NEXT:  return %arg0, %arg0
func.func @adding_nothing_changes_nothing(%x: !v, %none: tensor<0xf32>, %at: tensor<0xi64>) -> (!v, !v) {
  %joined = graph.concat %none, %x axis 0 : tensor<0xf32>, !v
  %sums = graph.scatter_add %x, %at, %none axis 0 : !v, tensor<0xi64>, tensor<0xf32>
  return %joined, %sums : !v, !v
}

// CHECK-LABEL: func.func @equal_values
// CHECK-NEXT:  %[[FIRST:.*]] = graph.exp
// MERGE-NEXT:  return %[[FIRST]], %[[FIRST]]
// APART-NEXT:  %[[SECOND:.*]] = graph.exp
// APART-NEXT:  return %[[FIRST]], %[[SECOND]]
func.func @equal_values(%x: !v) -> (!v, !v) {
  %a = graph.exp %x : !v
  %b = graph.exp %x : !v
  return %a, %b : !v, !v
}

// CHECK-LABEL:   func.func @random_draws_never_merge
// CHECK-COUNT-2: graph.random
func.func @random_draws_never_merge(%x: !v) -> (!v, !v) {
  %a = graph.dropout %x probability 0.5 : !v
  %b = graph.dropout %x probability 0.5 : !v
  return %a, %b : !v, !v
}

// CHECK-LABEL: func.func @layer_without_a_derivative_expands
// CHECK:       graph.sum %arg0 over [0]
// CHECK-NEXT:  graph.div
func.func @layer_without_a_derivative_expands(%x: !m) -> !v {
  %y = graph.mean %x over [0] : !m
  return %y : !v
}

// CHECK-LABEL: func.func @layer_with_a_derivative_waits
// WHOLE-NEXT:  graph.matmul %arg0, %arg1
// EXPAND-NEXT: graph.gemm %arg0, %arg1
func.func @layer_with_a_derivative_waits(%x: !m, %w: tensor<4x4xf32>) -> !m {
  %y = graph.matmul %x, %w : !m, tensor<4x4xf32>
  return %y : !m
}
