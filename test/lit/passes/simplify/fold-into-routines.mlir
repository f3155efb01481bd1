// RUN: berth-opt %s --fold-into-routines | FileCheck %s

!s = tensor<f32>
!v = tensor<4xf32>
!m = tensor<4x4xf32>

// 2 * 3 * 0.5 = 3.
// CHECK-LABEL: func.func @constant_factors_join_alpha
// CHECK-NEXT:  %[[Y:.*]] = graph.gemm %arg0, %arg1 {alpha = 3.{{0*}}e+00 : f64}
// CHECK-NEXT:  return %[[Y]]
func.func @constant_factors_join_alpha(%a: !m, %b: !m) -> !m {
  %two = graph.constant dense<2.0> : !s
  %three = graph.constant dense<3.0> : !s
  %scaled = graph.mul %two, %a : !s, !m
  %product = graph.gemm %scaled, %b {alpha = 0.5} : !m, !m
  %y = graph.mul %product, %three : !m, !s
  return %y : !m
}

// With an alpha of 0, a library may skip the product and so hide a NaN.
// CHECK-LABEL: func.func @zero_factor_stays
// CHECK:       %[[P:.*]] = graph.gemm %arg0, %arg1 :
// CHECK-NEXT:  graph.mul %[[P]]
func.func @zero_factor_stays(%a: !m, %b: !m) -> !m {
  %zero = graph.constant dense<0.0> : !s
  %product = graph.gemm %a, %b : !m, !m
  %y = graph.mul %product, %zero : !m, !s
  return %y : !m
}

// Each factor is an f32, but their product, 2^-200, would be an alpha of 0.
// CHECK-LABEL: func.func @factor_that_would_underflow_alpha_stays
// CHECK:       graph.mul
func.func @factor_that_would_underflow_alpha_stays(%a: !m, %b: !m) -> !m {
  %tiny = graph.constant dense<0x0D800000> : !s
  %lhs = graph.mul %a, %tiny : !m, !s
  %rhs = graph.mul %b, %tiny : !m, !s
  %y = graph.gemm %lhs, %rhs : !m, !m
  return %y : !m
}

// CHECK-LABEL: func.func @factor_is_found_behind_a_view
// CHECK-NEXT:  %[[T:.*]] = graph.transpose %arg1 [1, 0]
// CHECK-NEXT:  graph.gemm %arg0, %[[T]] {alpha = 2.{{0*}}e+00 : f64}
func.func @factor_is_found_behind_a_view(%a: !m, %b: !m) -> !m {
  %two = graph.constant dense<2.0> : !s
  %scaled = graph.mul %b, %two : !m, !s
  %turned = graph.transpose %scaled [1, 0] : !m
  %y = graph.gemm %a, %turned : !m, !m
  return %y : !m
}

// Alpha does not scale the addend.
// CHECK-LABEL: func.func @factor_of_a_sum_stays
// CHECK:       %[[P:.*]] = graph.gemm %arg0, %arg1 plus %arg2 :
// CHECK-NEXT:  graph.mul %[[P]]
func.func @factor_of_a_sum_stays(%a: !m, %b: !m, %c: !m) -> !m {
  %two = graph.constant dense<2.0> : !s
  %sum = graph.gemm %a, %b plus %c : !m, !m, !m
  %y = graph.mul %sum, %two : !m, !s
  return %y : !m
}

// CHECK-LABEL: func.func @transposed_result_swaps_the_operands
// CHECK-DAG:   %[[A:.*]] = graph.transpose %arg0 [1, 0]
// CHECK-DAG:   %[[B:.*]] = graph.transpose %arg1 [1, 0]
// CHECK:       %[[Y:.*]] = graph.gemm %[[B]], %[[A]] {alpha = 2.{{0*}}e+00 : f64, plan.redone}
// CHECK-NEXT:  return %[[Y]]
func.func @transposed_result_swaps_the_operands(%a: !m, %b: !m) -> !m {
  %product = graph.gemm %a, %b {alpha = 2.0, plan.redone} : !m, !m
  %y = graph.transpose %product [1, 0] : !m
  return %y : !m
}

// The gradient of a weight that is used twice.
// CHECK-LABEL: func.func @transposed_sum_of_products_swaps_them_all
// CHECK:       %[[FIRST:.*]] = graph.gemm
// CHECK:       %[[Y:.*]] = graph.gemm {{.*}} plus %[[FIRST]] :
// CHECK-NEXT:  return %[[Y]]
func.func @transposed_sum_of_products_swaps_them_all(%a: !m, %b: !m, %c: !m) -> !m {
  %first = graph.gemm %a, %b : !m, !m
  %sum = graph.gemm %a, %c plus %first : !m, !m, !m
  %y = graph.transpose %sum [1, 0] : !m
  return %y : !m
}

// The routine would have to read this addend across its rows.
// CHECK-LABEL: func.func @transposed_sum_with_a_tensor_stays
// CHECK-NEXT:  %[[SUM:.*]] = graph.gemm %arg0, %arg1 plus %arg2 :
// CHECK-NEXT:  graph.transpose %[[SUM]]
func.func @transposed_sum_with_a_tensor_stays(%a: !m, %b: !m, %c: !m) -> !m {
  %sum = graph.gemm %a, %b plus %c : !m, !m, !m
  %y = graph.transpose %sum [1, 0] : !m
  return %y : !m
}

// CHECK-LABEL: func.func @bias_is_added_by_the_routine
// CHECK-NEXT:  %[[BIAS:.*]] = graph.broadcast %arg2
// CHECK-NEXT:  %[[Y:.*]] = graph.gemm %arg0, %arg1 plus %[[BIAS]]
// CHECK-NEXT:  return %[[Y]]
func.func @bias_is_added_by_the_routine(%a: !m, %b: !m, %bias: !v) -> !m {
  %product = graph.gemm %a, %b : !m, !m
  %y = graph.add %bias, %product : !v, !m
  return %y : !m
}

// CHECK-LABEL: func.func @product_with_another_use_stays_bare
// CHECK-NEXT:  %[[P:.*]] = graph.gemm %arg0, %arg1 :
// CHECK-NEXT:  graph.add %arg2, %[[P]]
func.func @product_with_another_use_stays_bare(%a: !m, %b: !m, %bias: !v) -> (!m, !m) {
  %product = graph.gemm %a, %b : !m, !m
  %y = graph.add %bias, %product : !v, !m
  return %y, %product : !m, !m
}

// CHECK-LABEL: func.func @second_product_adds_to_the_first
// CHECK-NEXT:  %[[FIRST:.*]] = graph.gemm %arg0, %arg1 :
// CHECK-NEXT:  %[[Y:.*]] = graph.gemm %arg1, %arg0 plus %[[FIRST]]
// CHECK-NEXT:  return %[[Y]]
func.func @second_product_adds_to_the_first(%a: !m, %b: !m) -> !m {
  %first = graph.gemm %a, %b : !m, !m
  %second = graph.gemm %b, %a : !m, !m
  %y = graph.add %first, %second : !m
  return %y : !m
}

// Waiting for the addend would keep the product's operands alive.
// CHECK-LABEL: func.func @later_addend_stays_outside
// CHECK-NEXT:  graph.gemm %arg0, %arg1 :
// CHECK-NEXT:  graph.exp
// CHECK-NEXT:  graph.add
func.func @later_addend_stays_outside(%a: !m, %b: !m, %c: !m) -> !m {
  %product = graph.gemm %a, %b : !m, !m
  %late = graph.exp %c : !m
  %y = graph.add %product, %late : !m
  return %y : !m
}

// CHECK-LABEL: func.func @scatter_into_zeros_takes_the_addend_as_its_base
// CHECK-NEXT:  %[[Y:.*]] = graph.scatter_add %arg0, %arg1, %arg2
// CHECK-NEXT:  return %[[Y]]
func.func @scatter_into_zeros_takes_the_addend_as_its_base(%c: !v, %at: tensor<4xi64>, %x: !v) -> !v {
  %zeros = graph.constant dense<0.0> : !v
  %sums = graph.scatter_add %zeros, %at, %x axis 0 : !v, tensor<4xi64>, !v
  %y = graph.add %c, %sums : !v
  return %y : !v
}

// CHECK-LABEL: func.func @scatter_into_ones_keeps_its_base
// CHECK:       %[[SUMS:.*]] = graph.scatter_add
// CHECK-NEXT:  graph.add %arg0, %[[SUMS]]
func.func @scatter_into_ones_keeps_its_base(%c: !v, %at: tensor<4xi64>, %x: !v) -> !v {
  %ones = graph.constant dense<1.0> : !v
  %sums = graph.scatter_add %ones, %at, %x axis 0 : !v, tensor<4xi64>, !v
  %y = graph.add %c, %sums : !v
  return %y : !v
}

// CHECK-LABEL: func.func @a_product_stays_outside_the_loop_that_adds_it
// CHECK:       graph.gemm
// CHECK:       plan.loop
// CHECK-NOT:   graph.gemm
// CHECK:       graph.add
func.func @a_product_stays_outside_the_loop_that_adds_it(%a: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %product = graph.gemm %a, %a : tensor<2x2xf32>, tensor<2x2xf32>
  %total = plan.loop 3 (%a) : tensor<2x2xf32> {
  ^bb0(%so_far: tensor<2x2xf32>):
    %next = graph.add %so_far, %product : tensor<2x2xf32>
    plan.yield %next : tensor<2x2xf32>
  }
  return %total : tensor<2x2xf32>
}

graph.parameter @wide frozen : !m

// CHECK-LABEL: func.func @a_weight_is_rounded_as_it_is_read
// CHECK-NOT:     graph.cast
// CHECK:         graph.gemm {{.*}} : tensor<4x4xbf16>, tensor<4x4xf32>
func.func @a_weight_is_rounded_as_it_is_read(%x: tensor<4x4xbf16>) -> tensor<4x4xbf16> {
  %w = graph.read @wide : !m
  %rounded = graph.cast %w : !m to tensor<4x4xbf16>
  %t = graph.transpose %rounded [1, 0] : tensor<4x4xbf16>
  %y = graph.gemm %x, %t : tensor<4x4xbf16>, tensor<4x4xbf16>
  return %y : tensor<4x4xbf16>
}
