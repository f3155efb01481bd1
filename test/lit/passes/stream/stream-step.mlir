// RUN: berth-opt %s --split-input-file --simplify --seed-random --differentiate --prune-frozen \
// RUN:   --simplify=expand-layers --prune-saved --attach-optimizer=optimizer=sgd \
// RUN:   --simplify=merge=false --bind-entries --stream=pieces=4 --fold-into-routines \
// RUN:   | FileCheck %s

// The weight's gradient and the loss are sums over rows, so one loop holds all but the update.
// CHECK-LABEL: plan.entry @independent_rows_make_one_loop
// CHECK-NOT:   graph.gemm
// CHECK:       %[[SUMS:.*]]:3 = plan.loop 4 (
// CHECK-NEXT:  ^bb0(%[[N:.*]]: tensor<i64>, %{{.*}}: tensor<f32>, %[[SO_FAR:.*]]: tensor<4x2xf32>)
// CHECK:       graph.piece %[[N]] of %{{.*}} axis 0 from 0 {{.*}} to tensor<2x4xf32>
// CHECK:       graph.gemm
// CHECK:       plan.boundary
// CHECK:       %[[DW:.*]] = graph.gemm %{{.*}} plus %[[SO_FAR]]
// CHECK:       plan.yield %{{.*}}, %{{.*}}, %[[DW]]
// CHECK-NOT:   plan.loop
// CHECK:       %[[SUMS]]#2
// CHECK:       plan.write @w
graph.parameter @w trainable : tensor<4x2xf32>
func.func @independent_rows_make_one_loop(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  %t = graph.tanh %y : tensor<8x2xf32>
  %loss = graph.sum %t over [0, 1] : tensor<8x2xf32>
  return %loss : tensor<f32>
}

// -----

// 11 rows are 3 + 3 + 3 + 2.
// CHECK-LABEL: plan.entry @the_last_piece_may_be_short
// CHECK:       %[[FIRST:.*]]:3 = plan.loop 3 (
// CHECK:       graph.piece {{.*}} from 0 {{.*}} to tensor<3x4xf32>
// CHECK:       plan.loop 1 (%{{.*}}, %[[FIRST]]#1, %[[FIRST]]#2)
// CHECK:       graph.piece {{.*}} from 9 {{.*}} to tensor<2x4xf32>
graph.parameter @w trainable : tensor<4x2xf32>
func.func @the_last_piece_may_be_short(%x: tensor<11x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<11x4xf32>, tensor<4x2xf32>
  %t = graph.tanh %y : tensor<11x2xf32>
  %loss = graph.sum %t over [0, 1] : tensor<11x2xf32>
  return %loss : tensor<f32>
}

// -----

// No cotangent is known until the whole sum is, so backward is a second loop that redoes forward.
// CHECK-LABEL: plan.entry @a_function_of_the_sum_takes_two_loops
// CHECK:       plan.loop 4
// CHECK:       graph.gemm
// CHECK:       plan.yield
// CHECK:       plan.boundary
// CHECK:       plan.loop 4
// CHECK:       graph.gemm {{.*}}plan.redone
// CHECK:       graph.gemm {{.*}} plus
// CHECK:       plan.yield
graph.parameter @w trainable : tensor<4x2xf32>
func.func @a_function_of_the_sum_takes_two_loops(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  %t = graph.tanh %y : tensor<8x2xf32>
  %sum = graph.sum %t over [0, 1] : tensor<8x2xf32>
  %loss = graph.exp %sum : tensor<f32>
  return %loss : tensor<f32>
}

// -----

// Each layer is normalized over both axes, as BatchNorm is over the batch.
// CHECK-LABEL: plan.entry @mixed_rows_make_no_loop
// CHECK-NOT:   plan.loop
// CHECK:       return
!m = tensor<8x4xf32>
graph.parameter @w trainable : tensor<4x4xf32>
func.func @mixed_rows_make_no_loop(%x: !m) -> tensor<f32> {
  %w = graph.read @w : tensor<4x4xf32>
  %a = graph.matmul %x, %w : !m, tensor<4x4xf32>
  %b = graph.normalize %a over [0, 1] epsilon 1.0e-5 : !m
  %c = graph.matmul %b, %w : !m, tensor<4x4xf32>
  %d = graph.normalize %c over [0, 1] epsilon 1.0e-5 : !m
  %e = graph.mul %d, %x : !m
  %loss = graph.sum %e over [0, 1] : !m
  return %loss : tensor<f32>
}

// -----

// The numbers are drawn for the whole tensor and then cut, so each keeps its position.
// CHECK-LABEL: plan.entry @random_numbers_are_cut_not_drawn_again
// CHECK:       %[[NOISE:.*]] = graph.uniform {{.*}} to tensor<8x2xf32>
// CHECK:       plan.loop 4
// CHECK-NOT:   graph.uniform
// CHECK:       graph.piece %{{.*}} of %[[NOISE]] axis 0
graph.parameter @w trainable : tensor<4x2xf32>
func.func @random_numbers_are_cut_not_drawn_again(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  %noise = graph.random : tensor<8x2xf32>
  %t = graph.mul %y, %noise : tensor<8x2xf32>
  %loss = graph.sum %t over [0, 1] : tensor<8x2xf32>
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: plan.entry @results_are_collected
// CHECK:       plan.loop 4
// CHECK-NEXT:  ^bb0(%{{.*}}: tensor<i64>, %[[ALL:.*]]: tensor<8x2xf32>)
// CHECK:       %[[PIECE:.*]] = graph.gemm
// CHECK:       graph.scatter_add %[[ALL]], %{{.*}}, %[[PIECE]] axis 0
graph.parameter @w frozen : tensor<4x2xf32>
func.func @results_are_collected(%x: tensor<8x4xf32>) -> tensor<8x2xf32>
    attributes {graph.entry = "evaluate"} {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  return %y : tensor<8x2xf32>
}

// -----

// Each backward of a split entry redoes, in a loop of its own, only what it reads of forward.
// CHECK-LABEL: plan.entry @each_backward_has_its_own_loop
// CHECK:       plan.loop 4
// CHECK:       plan.boundary
// CHECK:       plan.loop 4
// CHECK-COUNT-2: graph.gemm {{.*}}plan.redone
// CHECK:       plan.boundary
// CHECK:       plan.loop 4
// CHECK:       graph.gemm {{.*}}plan.redone{{.*}} tensor<4x2xf32>
// CHECK-NOT:   plan.redone
// CHECK:       plan.boundary
// CHECK:       plan.loop 4
// CHECK-COUNT-2: graph.gemm {{.*}}plan.redone
// CHECK-NOT:   plan.redone
graph.parameter @w trainable : tensor<4x2xf32>
graph.parameter @v trainable : tensor<2x3xf32>
func.func @each_backward_has_its_own_loop(%x: tensor<8x4xf32>) -> (tensor<f32>, tensor<f32>)
    attributes {graph.entry = "split"} {
  %w = graph.read @w : tensor<4x2xf32>
  %v = graph.read @v : tensor<2x3xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  %t = graph.tanh %y : tensor<8x2xf32>
  %first = graph.sum %t over [0, 1] : tensor<8x2xf32>
  %z = graph.matmul %t, %v : tensor<8x2xf32>, tensor<2x3xf32>
  %u = graph.tanh %z : tensor<8x3xf32>
  %second = graph.sum %u over [0, 1] : tensor<8x3xf32>
  return %first, %second : tensor<f32>, tensor<f32>
}

// -----

// Backward makes its own copy of a weight's function. The loop would hold both, so they are one.
// CHECK-LABEL: plan.entry @a_loop_holds_one_copy
// CHECK:       graph.neg
// CHECK-NOT:   graph.neg
// CHECK:       plan.loop 4
graph.parameter @w trainable : tensor<4x4xf32>
graph.parameter @frozen frozen : tensor<2x4xf32>
func.func @a_loop_holds_one_copy(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x4xf32>
  %frozen = graph.read @frozen : tensor<2x4xf32>
  %turned = graph.transpose %frozen [1, 0] : tensor<2x4xf32>
  %negated = graph.neg %turned : tensor<4x2xf32>
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %y = graph.matmul %h, %negated : tensor<8x4xf32>, tensor<4x2xf32>
  %t = graph.tanh %y : tensor<8x2xf32>
  %loss = graph.sum %t over [0, 1] : tensor<8x2xf32>
  return %loss : tensor<f32>
}
