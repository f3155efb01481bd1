// RUN: berth-opt %s --split-input-file --simplify --seed-random --differentiate --prune-frozen \
// RUN:   --simplify=expand-layers --prune-saved --pack-booleans \
// RUN:   | FileCheck %s --implicit-check-not=graph.save

// The gradient of h needs only w.
// CHECK-LABEL: func.func @frozen_weight_drops_its_input
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @frozen_weight_drops_its_input(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %y = graph.matmul %h, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @trainable_weight_saves_its_input
// CHECK:       graph.save %arg0
// CHECK:       %[[H:.*]] = graph.gemm
// CHECK-NEXT:  graph.save %[[H]]
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w trainable : tensor<64x64xf32>
func.func @trainable_weight_saves_its_input(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %y = graph.matmul %h, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @relu_saves_one_bit
// CHECK:       graph.save %{{.*}} : tensor<1x4x64xi8>
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @relu_saves_one_bit(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %a = graph.relu %h : !rows
  %y = graph.matmul %a, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// The second product needs the result anyway, and the mask follows from it.
// CHECK-LABEL: func.func @relu_shares_what_a_weight_needs
// CHECK:       graph.save %arg0
// CHECK:       %[[A:.*]] = graph.relu
// CHECK-NEXT:  graph.save %[[A]]
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w trainable : tensor<64x64xf32>
func.func @relu_shares_what_a_weight_needs(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %a = graph.relu %h : !rows
  %y = graph.matmul %a, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// One tensor gives both the activation and its derivative.
// CHECK-LABEL: func.func @gelu_is_redone
// CHECK:       graph.save %arg0
// CHECK:       %[[H:.*]] = graph.gemm
// CHECK-NEXT:  graph.save %[[H]]
// CHECK:       graph.backward
// CHECK:       graph.erf
!rows = tensor<32x64xf32>
graph.parameter @w trainable : tensor<64x64xf32>
func.func @gelu_is_redone(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %a = graph.gelu %h : !rows
  %y = graph.matmul %a, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// No centered or scaled copy, and no reduction of forward is redone.
// CHECK-LABEL: func.func @norm_saves_its_input_and_statistics
// CHECK:       %[[H:.*]] = graph.gemm
// CHECK-NEXT:  graph.save %[[H]]
// CHECK-COUNT-2: graph.save %{{.*}} : tensor<32x1xf32>
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @norm_saves_its_input_and_statistics(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %normal = graph.normalize %h over [1] epsilon 1.0e-5 : !rows
  %gain = graph.constant dense<2.0> : tensor<f32>
  %a = graph.mul %normal, %gain : !rows, tensor<f32>
  %y = graph.matmul %a, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// The probabilities are no smaller, and forward would have to write them.
// CHECK-LABEL: func.func @cross_entropy_saves_the_logits
// CHECK:       graph.save %arg1
// CHECK:       %[[H:.*]] = graph.gemm
// CHECK-NEXT:  graph.save %[[H]]
// CHECK-COUNT-2: graph.save %{{.*}} : tensor<32x1xf32>
// CHECK:       graph.backward
// CHECK:       graph.exp
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @cross_entropy_saves_the_logits(%x: !rows {graph.wrt}, %labels: tensor<32xi64>) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %losses = graph.cross_entropy %h, %labels : !rows, tensor<32xi64>
  %loss = graph.sum %losses over [0] : tensor<32xf32>
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @dropout_saves_nothing
// CHECK:       graph.uniform %[[STATE:.*]] site 0
// CHECK:       graph.backward
// CHECK:       graph.uniform %[[STATE]] site 0
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @dropout_saves_nothing(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %a = graph.dropout %h probability 0.1 : !rows
  %y = graph.matmul %a, %w : !rows, tensor<64x64xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// Either term would need the other, and the sum is one read in backward.
// CHECK-LABEL: func.func @residual_saves_the_sum
// CHECK:       %[[SUM:.*]] = graph.add
// CHECK-NEXT:  graph.save %[[SUM]]
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
graph.parameter @w frozen : tensor<64x64xf32>
func.func @residual_saves_the_sum(%x: !rows {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<64x64xf32>
  %h = graph.matmul %x, %w : !rows, tensor<64x64xf32>
  %branch = graph.matmul %h, %w : !rows, tensor<64x64xf32>
  %scaled = graph.neg %branch : !rows
  %sum = graph.add %h, %scaled : !rows
  %y = graph.mul %sum, %sum : !rows
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// Inputs cost nothing to keep, but backward reads at most four of them to redo one value.
// CHECK-LABEL: func.func @redoing_is_bounded
// CHECK-COUNT-3: graph.add
// CHECK-NEXT:  %[[FIVE:.*]] = graph.add
// CHECK-NEXT:  graph.save %[[FIVE]]
// CHECK:       graph.backward
!rows = tensor<32x64xf32>
func.func @redoing_is_bounded(%a: !rows {graph.wrt}, %b: !rows, %c: !rows, %d: !rows, %e: !rows)
    -> tensor<f32> {
  %two = graph.add %a, %b : !rows
  %three = graph.add %two, %c : !rows
  %four = graph.add %three, %d : !rows
  %five = graph.add %four, %e : !rows
  %y = graph.mul %five, %five : !rows
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}
