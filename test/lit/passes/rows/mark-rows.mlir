// RUN: berth-opt %s --split-input-file --mark-rows=always | FileCheck %s
// RUN: berth-opt %s --split-input-file --mark-rows | FileCheck %s --check-prefix=SMALL

// By default, no product here is large enough.
// SMALL-NOT: graph.live_rows

// CHECK-LABEL: func.func @ignored_labels
// CHECK:       %[[LABELLED:.*]] = graph.compare ne %arg2
// CHECK-NEXT:  %[[MASK:.*]] = graph.reshape %[[LABELLED]]
// CHECK:       graph.live_rows {{.*}} enters 0 by %[[MASK]] : tensor<1x8x4xf32>
// CHECK:       graph.matmul
// CHECK-NEXT:  graph.cross_entropy
// CHECK:       graph.live_rows {{.*}} leaves 0 by %[[MASK]] : tensor<1x8x1xf32>
func.func @ignored_labels(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %labels: tensor<8xi64>)
    -> tensor<8xf32> {
  %z = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %l = graph.cross_entropy %z, %labels ignoring -100 : tensor<8x4xf32>, tensor<8xi64>
  return %l : tensor<8xf32>
}

// -----

// CHECK-LABEL: func.func @logits_are_returned_too
// CHECK-NOT:   graph.live_rows
func.func @logits_are_returned_too(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %labels: tensor<8xi64>)
    -> (tensor<8xf32>, tensor<8x4xf32>) {
  %z = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %l = graph.cross_entropy %z, %labels ignoring -100 : tensor<8x4xf32>, tensor<8xi64>
  return %l, %z : tensor<8xf32>, tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @batch_norm_reads_every_row
// CHECK-NOT:   graph.live_rows
// CHECK:       graph.normalize
// CHECK:       enters 0
// CHECK:       graph.matmul
// CHECK:       leaves 0
func.func @batch_norm_reads_every_row(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %m: tensor<8x1xf32>)
    -> tensor<8x4xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %n = graph.normalize %h over [0] epsilon 1.0e-5 : tensor<8x4xf32>
  %z = graph.matmul %n, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %y = graph.mul %z, %m : tensor<8x4xf32>, tensor<8x1xf32>
  return %y : tensor<8x4xf32>
}

// -----

// A mask's own gradient reads the rows that it hides.
// CHECK-LABEL: func.func @mask_with_a_gradient
// CHECK-NOT:   graph.live_rows
func.func @mask_with_a_gradient(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>,
                                %m: tensor<8x1xf32> {graph.wrt}) -> tensor<8x4xf32> {
  %z = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %y = graph.mul %z, %m : tensor<8x4xf32>, tensor<8x1xf32>
  return %y : tensor<8x4xf32>
}

// -----

// The second mask's fence would hold only a tanh.
// CHECK-LABEL: func.func @no_fence_without_a_product
// CHECK:       leaves 0
// CHECK-NOT:   graph.live_rows
func.func @no_fence_without_a_product(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>,
    %m: tensor<8x1xf32>, %n: tensor<8x1xf32>) -> (tensor<8x4xf32>, tensor<8x4xf32>) {
  %z = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %y = graph.mul %z, %m : tensor<8x4xf32>, tensor<8x1xf32>
  %t = graph.tanh %x : tensor<8x4xf32>
  %u = graph.mul %t, %n : tensor<8x4xf32>, tensor<8x1xf32>
  return %y, %u : tensor<8x4xf32>, tensor<8x4xf32>
}

// -----

// Here the logarithm would meet the zeros that the product's fence leaves.
// CHECK-LABEL: func.func @a_fence_keeps_zeros_out
// CHECK:       %[[PRODUCT:.*]] = graph.matmul
// CHECK:       %[[LOG:.*]] = graph.log %[[PRODUCT]]
// CHECK-NEXT:  %[[ROWS:.*]] = graph.reshape %[[LOG]]
// CHECK-NEXT:  graph.live_rows %[[ROWS]] leaves 0
func.func @a_fence_keeps_zeros_out(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>,
    %m: tensor<8x1xf32>, %n: tensor<8x1xf32>) -> (tensor<8x4xf32>, tensor<8x4xf32>) {
  %z = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %y = graph.mul %z, %m : tensor<8x4xf32>, tensor<8x1xf32>
  %t = graph.log %z : tensor<8x4xf32>
  %u = graph.mul %t, %n : tensor<8x4xf32>, tensor<8x1xf32>
  return %y, %u : tensor<8x4xf32>, tensor<8x4xf32>
}

// -----

!heads = tensor<2x1x8x4xf32>

// Queries, keys and values share the fence of the tokens up to the last that is read.
// CHECK-LABEL: func.func @causal_attention
// CHECK:       graph.max
// CHECK:       enters 0
// CHECK:       graph.matmul
// CHECK:       leaves 0
// CHECK:       graph.attention {{.*}} mask {{.*}} causal
func.func @causal_attention(%x: !heads, %w: tensor<4x4xf32>, %m: tensor<2x1x8x1xf32>) -> !heads {
  %h = graph.matmul %x, %w : !heads, tensor<4x4xf32>
  %a = graph.attention %h, %h, %h causal : !heads, !heads, !heads
  %y = graph.mul %a, %m : !heads, tensor<2x1x8x1xf32>
  return %y : !heads
}

// -----

!heads = tensor<2x1x8x4xf32>

// CHECK-LABEL: func.func @attention_reads_every_key
// CHECK-NOT:   graph.live_rows
func.func @attention_reads_every_key(%x: !heads, %w: tensor<4x4xf32>, %m: tensor<2x1x8x1xf32>)
    -> !heads {
  %h = graph.matmul %x, %w : !heads, tensor<4x4xf32>
  %a = graph.attention %h, %h, %h : !heads, !heads, !heads
  %y = graph.mul %a, %m : !heads, tensor<2x1x8x1xf32>
  return %y : !heads
}

// -----

// A metric that needs fewer rows than the loss reads the logits as they are.
// CHECK-LABEL: func.func @metric_of_fewer_rows
// CHECK:       graph.matmul
// CHECK-NOT:   graph.live_rows {{.*}}x32xf32>
// CHECK:       return
func.func @metric_of_fewer_rows(%x: tensor<8x4xf32>, %w: tensor<4x32xf32>, %labels: tensor<8xi64>,
                                %counted: tensor<8xi1>) -> (tensor<f32>, tensor<f32>) {
  %logits = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x32xf32>
  %losses = graph.cross_entropy %logits, %labels ignoring -100 : tensor<8x32xf32>, tensor<8xi64>
  %loss = graph.sum %losses over [0] : tensor<8xf32>
  %best = graph.max %logits over [1] : tensor<8x32xf32>
  %zero = graph.constant dense<0.0> : tensor<f32>
  %kept = graph.select %counted, %best, %zero : tensor<8xi1>, tensor<8xf32>, tensor<f32>
  %metric = graph.sum %kept over [0] : tensor<8xf32>
  return %loss, %metric : tensor<f32>, tensor<f32>
}
