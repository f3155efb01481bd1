// RUN: berth-opt %s --split-input-file --bind-entries --form-kernels \
// RUN:   | FileCheck %s --implicit-check-not=plan.launch

// Every launch is listed.

!m = tensor<8x4xf32>
// CHECK:       plan.fused @[[K:.*]] : (tensor<8x4xf32>) -> tensor<8x4xf32> rows [32] lanes []
// CHECK-NEXT:  %[[X:.*]] = plan.load 0 by [1] at 0
// CHECK-NEXT:  %[[E:.*]] = math.exp %[[X]]
// CHECK-NEXT:  %[[Y:.*]] = arith.addf %[[E]], %[[X]]
// CHECK-NEXT:  plan.store %[[Y]] to 0 by [1]
// CHECK-NOT:   plan.fused
// CHECK:       plan.entry @elementwise_chain_is_one_kernel
// CHECK:       plan.launch @[[K]](
func.func @elementwise_chain_is_one_kernel(%x: !m) -> !m {
  %e = graph.exp %x : !m
  %y = graph.add %e, %x : !m
  return %y : !m
}

// CHECK:       plan.entry @equal_kernels_are_shared
// CHECK:       plan.launch @[[K]](
func.func @equal_kernels_are_shared(%x: !m) -> !m {
  %e = graph.exp %x : !m
  %y = graph.add %e, %x : !m
  return %y : !m
}

// -----

// Result (i, j) is x[j, 1 + i], at 1 + i + 4 j.
// CHECK:       plan.fused @{{.*}} rows [2, 8] lanes []
// CHECK-NEXT:  plan.load 0 by [1, 4] at 1
// CHECK-LABEL: plan.entry @views_become_strides
// CHECK:       plan.launch
func.func @views_become_strides(%x: tensor<8x4xf32>) -> tensor<2x8xf32> {
  %part = graph.slice %x axis 1 from 1 to 3 : tensor<8x4xf32>
  %turned = graph.transpose %part [1, 0] : tensor<8x2xf32>
  %y = graph.neg %turned : tensor<2x8xf32>
  return %y : tensor<2x8xf32>
}

// -----

!m = tensor<8x4xf32>
// CHECK:       plan.fused @{{.*}} : (tensor<8x4xf32>) -> tensor<8x1xf32> rows [8] lanes [4]
// CHECK:       plan.reduce max
// CHECK:       plan.reduce sum
// CHECK-LABEL: plan.entry @reductions_along_rows_share_a_kernel
// CHECK:       plan.launch
func.func @reductions_along_rows_share_a_kernel(%x: !m) -> tensor<8x1xf32> {
  %largest = graph.max %x over [1] keep : !m
  %shifted = graph.sub %x, %largest : !m, tensor<8x1xf32>
  %y = graph.sum %shifted over [1] keep : !m
  return %y : tensor<8x1xf32>
}

// The sum of a column needs the largest of every row.
// CHECK-LABEL: plan.entry @reductions_along_different_axes_do_not
// CHECK:       plan.launch {{.*}} -> tensor<8x1xf32>
// CHECK-NEXT:  plan.launch {{.*}} -> tensor<1x4xf32>
func.func @reductions_along_different_axes_do_not(%x: !m) -> tensor<1x4xf32> {
  %largest = graph.max %x over [1] keep : !m
  %shifted = graph.sub %x, %largest : !m, tensor<8x1xf32>
  %y = graph.sum %shifted over [0] keep : !m
  return %y : tensor<1x4xf32>
}

// -----

!v = tensor<4xf32>
!m = tensor<8x4xf32>
// CHECK-LABEL: plan.entry @cheap_repeated_value_is_computed_where_it_is_used
// CHECK:       plan.launch {{.*}} -> tensor<8x4xf32>
func.func @cheap_repeated_value_is_computed_where_it_is_used(%x: !m, %row: !v) -> !m {
  %cheap = graph.neg %row : !v
  %y = graph.mul %x, %cheap : !m, !v
  return %y : !m
}

// CHECK-LABEL: plan.entry @costly_repeated_value_is_stored
// CHECK:       plan.launch {{.*}} -> tensor<4xf32>
// CHECK-NEXT:  plan.launch {{.*}} -> tensor<8x4xf32>
func.func @costly_repeated_value_is_stored(%x: !m, %row: !v) -> !m {
  %costly = graph.exp %row : !v
  %y = graph.mul %x, %costly : !m, !v
  return %y : !m
}

// -----

!m = tensor<4x4xf32>
// 2 * 4 * 4 * 4 = 128 FLOPs. The product lies as the output does, so it is not copied.
// CHECK:       plan.routine {{.*}} calls "matmul"
// CHECK-SAME:  views [#plan.view<[4, 4] by [4, 1] at 0>, #plan.view<[4, 4] by [1, 4] at 0>, f32,
// CHECK-SAME:  flops = 128
// CHECK-LABEL: plan.entry @routine_reads_a_transpose_where_it_lies
// CHECK:       %[[Y:.*]] = plan.launch @matmul
// CHECK-NEXT:  plan.write @{{.*}}, %[[Y]]
func.func @routine_reads_a_transpose_where_it_lies(%a: !m, %b: !m) -> !m {
  %turned = graph.transpose %b [1, 0] : !m
  %y = graph.gemm %a, %turned : !m, !m
  return %y : !m
}

// Routines take no negative strides.
// CHECK-LABEL: plan.entry @routine_reads_a_reversal_from_a_copy
// CHECK:       %[[COPY:.*]] = plan.launch @fused
// CHECK-NEXT:  plan.launch @matmul{{.*}}(%{{.*}}, %[[COPY]])
func.func @routine_reads_a_reversal_from_a_copy(%a: !m, %b: !m) -> !m {
  %reversed = graph.reverse %b axis 0 : !m
  %y = graph.gemm %a, %reversed : !m, !m
  return %y : !m
}

// CHECK-LABEL: plan.entry @transposed_result_is_copied_to_its_output
// CHECK:       %[[Y:.*]] = plan.launch @matmul
// CHECK-NEXT:  plan.launch @fused{{.*}}(%[[Y]])
func.func @transposed_result_is_copied_to_its_output(%a: !m, %b: !m) -> !m {
  %product = graph.gemm %a, %b : !m, !m
  %y = graph.transpose %product [1, 0] : !m
  return %y : !m
}

// -----

!m = tensor<4x4xf32>
// CHECK:       plan.routine {{.*}} overwrites = array<i64: 2>
// CHECK-LABEL: plan.entry @whole_addend_may_be_overwritten
// CHECK:       plan.launch
func.func @whole_addend_may_be_overwritten(%a: !m, %b: !m, %c: !m) -> !m {
  %y = graph.gemm %a, %b plus %c : !m, !m, !m
  return %y : !m
}

// -----

!m = tensor<4x4xf32>
// CHECK:       plan.routine {{.*}} #plan.view<[4, 4] by [0, 1] at 0>
// CHECK-NOT:   overwrites
// CHECK-LABEL: plan.entry @broadcast_addend_may_not
// CHECK:       plan.launch
func.func @broadcast_addend_may_not(%a: !m, %b: !m, %bias: tensor<4xf32>) -> !m {
  %c = graph.broadcast %bias : tensor<4xf32> to !m
  %y = graph.gemm %a, %b plus %c : !m, !m, !m
  return %y : !m
}

// -----

!v = tensor<64xf32>
// CHECK-LABEL: plan.entry @saved_value_is_stored_before_the_boundary
// CHECK:       %[[KEPT:.*]] = plan.launch
// CHECK-NEXT:  plan.boundary
// CHECK-NEXT:  plan.launch @{{.*}}(%[[KEPT]])
func.func @saved_value_is_stored_before_the_boundary(%x: !v) -> !v {
  %h = graph.neg %x : !v
  %kept = graph.save %h : !v
  graph.backward of []
  %y = graph.exp %kept : !v
  return %y : !v
}

// CHECK-LABEL: plan.entry @unsaved_value_waits_for_its_use
// CHECK:       plan.boundary
// CHECK-NEXT:  plan.launch
func.func @unsaved_value_waits_for_its_use(%x: !v) -> !v {
  %h = graph.neg %x : !v
  graph.backward of []
  %y = graph.exp %h : !v
  return %y : !v
}

// Holding the view would hold all 64 elements.
// CHECK-LABEL: plan.entry @saved_slice_is_stored_alone
// CHECK:       plan.launch {{.*}} -> tensor<8xf32>
// CHECK-NEXT:  plan.boundary
// CHECK-NEXT:  plan.launch
func.func @saved_slice_is_stored_alone(%x: !v) -> tensor<8xf32> {
  %h = graph.neg %x : !v
  %part = graph.slice %h axis 0 from 0 to 8 : !v
  %kept = graph.save %part : tensor<8xf32>
  graph.backward of []
  %y = graph.exp %kept : tensor<8xf32>
  return %y : tensor<8xf32>
}
