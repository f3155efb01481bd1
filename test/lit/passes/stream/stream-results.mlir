// DEFINE: %{bound} = berth-opt %s --split-input-file --simplify --differentiate --prune-frozen \
// DEFINE:   --simplify=expand-layers --prune-saved --attach-optimizer=optimizer=sgd \
// DEFINE:   --simplify=merge=false --bind-entries
// RUN: %{bound} --stream=limit=1024 | FileCheck %s
// RUN: %{bound} --stream=limit=4096 | FileCheck %s --check-prefix=WHOLE
// RUN: %{bound} --stream="pieces=2 limit=512" | FileCheck %s --check-prefix=NESTED

// Each large value is 16 x 64 floats, or 4,096 bytes.
// WHOLE-NOT: plan.loop

// CHECK-LABEL: plan.entry @logits_are_never_whole
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       plan.boundary
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       plan.loop 4
// CHECK:       graph.gemm {{.*}}plan.forward{{.*}} : tensor<4x4xf32>, tensor<4x64xf32>
// CHECK-NOT:   {{tensor<16x64xf32>|plan.loop|plan.redone}}
// CHECK:       return

// NESTED-LABEL: plan.entry @logits_are_never_whole
// NESTED:       plan.loop 2
// NESTED-NOT:   plan.yield
// NESTED:       plan.loop 4
// NESTED:       graph.gemm {{.*}} : tensor<2x4xf32>, tensor<4x64xf32>
graph.parameter @head trainable : tensor<4x64xf32>
func.func @logits_are_never_whole(%x: tensor<16x4xf32>, %labels: tensor<16xi64>) -> tensor<f32> {
  %head = graph.read @head : tensor<4x64xf32>
  %logits = graph.matmul %x, %head : tensor<16x4xf32>, tensor<4x64xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<16x64xf32>, tensor<16xi64>
  %loss = graph.mean %losses over [0] : tensor<16xf32>
  return %loss : tensor<f32>
}

// -----

// What follows the MLP mixes its rows, so backward computes the hidden layer again.
// CHECK-LABEL: plan.entry @an_mlp_runs_in_pieces_both_ways
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       plan.loop 4
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       plan.boundary
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       plan.loop 4
// CHECK:       graph.gemm {{.*}}plan.redone{{.*}} : tensor<4x4xf32>, tensor<4x64xf32>
// CHECK-NOT:   tensor<16x64xf32>
// CHECK:       return
graph.parameter @up trainable : tensor<4x64xf32>
graph.parameter @down trainable : tensor<64x4xf32>
func.func @an_mlp_runs_in_pieces_both_ways(%x: tensor<16x4xf32>) -> tensor<f32> {
  %up = graph.read @up : tensor<4x64xf32>
  %down = graph.read @down : tensor<64x4xf32>
  %h = graph.matmul %x, %up : tensor<16x4xf32>, tensor<4x64xf32>
  %t = graph.tanh %h : tensor<16x64xf32>
  %y = graph.matmul %t, %down : tensor<16x64xf32>, tensor<64x4xf32>
  %mixed = graph.softmax %y axis 0 : tensor<16x4xf32>
  %z = graph.mul %mixed, %x : tensor<16x4xf32>
  %loss = graph.sum %z over [0, 1] : tensor<16x4xf32>
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: plan.entry @a_result_that_is_returned_stays_whole
// CHECK-NOT:   plan.loop
graph.parameter @head frozen : tensor<4x64xf32>
func.func @a_result_that_is_returned_stays_whole(%x: tensor<16x4xf32>) -> tensor<16x64xf32>
    attributes {graph.entry = "evaluate"} {
  %head = graph.read @head : tensor<4x64xf32>
  %logits = graph.matmul %x, %head : tensor<16x4xf32>, tensor<4x64xf32>
  return %logits : tensor<16x64xf32>
}

// -----

// The product may come out differently the second time, so its maximum is found again with it. The
// mask would take more to collect than the product does.
// CHECK-LABEL: plan.entry @both_sides_of_a_comparison_are_redone
// CHECK-NOT:   tensor<16x64x
// CHECK:       plan.boundary
// CHECK-NOT:   tensor<16x64x
// CHECK:       %[[H:.*]] = graph.gemm {{.*}}plan.redone
// CHECK:       %[[MAX:.*]] = graph.max %[[H]]
// CHECK:       graph.compare eq %[[H]], %[[MAX]]
// CHECK-NOT:   tensor<16x64x
// CHECK:       return
graph.parameter @up trainable : tensor<4x64xf32>
func.func @both_sides_of_a_comparison_are_redone(%x: tensor<16x4xf32>) -> tensor<f32> {
  %up = graph.read @up : tensor<4x64xf32>
  %h = graph.matmul %x, %up : tensor<16x4xf32>, tensor<4x64xf32>
  %max = graph.max %h over [1] keep : tensor<16x64xf32>
  %squares = graph.mul %h, %h : tensor<16x64xf32>
  %energy = graph.sum %squares over [1] keep : tensor<16x64xf32>
  %y = graph.div %max, %energy : tensor<16x1xf32>
  %mixed = graph.softmax %y axis 0 : tensor<16x1xf32>
  %z = graph.mul %mixed, %x : tensor<16x1xf32>, tensor<16x4xf32>
  %loss = graph.sum %z over [0, 1] : tensor<16x4xf32>
  return %loss : tensor<f32>
}
