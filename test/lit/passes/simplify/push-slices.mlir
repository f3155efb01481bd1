// RUN: berth-opt %s --split-input-file --guard-indices --simplify --seed-random --push-slices \
// RUN:   | FileCheck %s

// Both branches of the residual want the same row, so their source shrinks too.
// CHECK-LABEL: func.func @one_row
// CHECK-NEXT:  %[[ROW:.*]] = graph.slice %arg0 axis 0 from 3 to 4
// CHECK-NEXT:  graph.matmul %[[ROW]], %arg1 : tensor<1x4xf32>, tensor<4x4xf32>
// CHECK-NEXT:  graph.normalize {{.*}} : tensor<1x4xf32>
// CHECK-NEXT:  %[[SUM:.*]] = graph.add {{.*}} : tensor<1x4xf32>
// CHECK-NEXT:  return %[[SUM]]
func.func @one_row(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>) -> tensor<1x4xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %n = graph.normalize %h over [1] epsilon 1.0e-5 : tensor<8x4xf32>
  %y = graph.add %h, %n : tensor<8x4xf32>
  %row = graph.slice %y axis 0 from 3 to 4 : tensor<8x4xf32>
  return %row : tensor<1x4xf32>
}

// -----

// CHECK-LABEL: func.func @batch_norm_mixes_rows
// CHECK-NEXT:  graph.matmul %arg0
// CHECK-NEXT:  %[[N:.*]] = graph.normalize {{.*}} : tensor<8x4xf32>
// CHECK-NEXT:  graph.slice %[[N]]
// CHECK-NEXT:  graph.tanh {{.*}} : tensor<1x4xf32>
func.func @batch_norm_mixes_rows(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>) -> tensor<1x4xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %n = graph.normalize %h over [0] epsilon 1.0e-5 : tensor<8x4xf32>
  %y = graph.tanh %n : tensor<8x4xf32>
  %row = graph.slice %y axis 0 from 3 to 4 : tensor<8x4xf32>
  return %row : tensor<1x4xf32>
}

// -----

// CHECK-LABEL: func.func @needed_whole_anyway
// CHECK-NEXT:  %[[H:.*]] = graph.matmul %arg0
// CHECK-NEXT:  graph.slice %[[H]]
// CHECK-NEXT:  return
func.func @needed_whole_anyway(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>)
    -> (tensor<1x4xf32>, tensor<8x4xf32>) {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %row = graph.slice %h axis 0 from 3 to 4 : tensor<8x4xf32>
  return %row, %h : tensor<1x4xf32>, tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @overlapping_ranges_share_one_product
// CHECK-NEXT:  graph.slice %arg0 axis 0 from 2 to 5
// CHECK-NEXT:  %[[H:.*]] = graph.matmul {{.*}} : tensor<3x4xf32>
// CHECK-NEXT:  graph.slice %[[H]] axis 0 from 0 to 2
// CHECK-NEXT:  graph.slice %[[H]] axis 0 from 1 to 3
func.func @overlapping_ranges_share_one_product(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>)
    -> (tensor<2x4xf32>, tensor<2x4xf32>) {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %a = graph.slice %h axis 0 from 2 to 4 : tensor<8x4xf32>
  %b = graph.slice %h axis 0 from 3 to 5 : tensor<8x4xf32>
  return %a, %b : tensor<2x4xf32>, tensor<2x4xf32>
}

// -----

// CHECK-LABEL: func.func @rows_and_columns
// CHECK-DAG:   %[[ROWS:.*]] = graph.slice %arg0 axis 0 from 1 to 8 step 3
// CHECK-DAG:   %[[COLUMNS:.*]] = graph.slice %arg1 axis 1 from 0 to 2
// CHECK:       %[[Y:.*]] = graph.matmul %[[ROWS]], %[[COLUMNS]]
// CHECK-NEXT:  return %[[Y]]
func.func @rows_and_columns(%x: tensor<8x4xf32>, %w: tensor<4x6xf32>) -> tensor<3x2xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x6xf32>
  %rows = graph.slice %h axis 0 from 1 to 8 step 3 : tensor<8x6xf32>
  %y = graph.slice %rows axis 1 from 0 to 2 : tensor<3x6xf32>
  return %y : tensor<3x2xf32>
}

// -----

// CHECK-LABEL: func.func @first_token_through_reshapes
// CHECK:       graph.matmul {{.*}} : tensor<2x4xf32>, tensor<4x6xf32>
func.func @first_token_through_reshapes(%x: tensor<16x4xf32>, %w: tensor<4x6xf32>)
    -> tensor<2x1x6xf32> {
  %h = graph.matmul %x, %w : tensor<16x4xf32>, tensor<4x6xf32>
  %tokens = graph.reshape %h : tensor<16x6xf32> to tensor<2x8x6xf32>
  %first = graph.slice %tokens axis 1 from 0 to 1 : tensor<2x8x6xf32>
  return %first : tensor<2x1x6xf32>
}

// -----

// The check still sees the indices as they were given.
// CHECK-LABEL: func.func @rows_chosen_at_run_time
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 8
// CHECK-NEXT:  %[[ROWS:.*]] = graph.gather %arg0, %arg2 axis 0
// CHECK-NEXT:  graph.matmul %[[ROWS]], %arg1 : tensor<3x4xf32>
func.func @rows_chosen_at_run_time(%x: tensor<8x4xf32>, %w: tensor<4x6xf32>, %keep: tensor<3x1xi64>)
    -> tensor<3x6xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x6xf32>
  %rows = graph.gather %h, %keep axis 0 : tensor<8x6xf32>, tensor<3x1xi64>
  return %rows : tensor<3x6xf32>
}

// -----

// CHECK-LABEL: func.func @a_token_for_each_sample
// CHECK:       graph.check_index %arg2 from 0 to 8
// CHECK:       graph.matmul {{.*}} : tensor<2x1x4xf32>, tensor<4x6xf32>
func.func @a_token_for_each_sample(%x: tensor<2x8x4xf32>, %w: tensor<4x6xf32>,
                                   %last: tensor<2x1x1xi64>) -> tensor<2x1x6xf32> {
  %h = graph.matmul %x, %w : tensor<2x8x4xf32>, tensor<4x6xf32>
  %rows = graph.gather %h, %last axis 1 : tensor<2x8x6xf32>, tensor<2x1x1xi64>
  return %rows : tensor<2x1x6xf32>
}

// -----

// CHECK-LABEL: func.func @more_indices_than_rows
// CHECK:       %[[H:.*]] = graph.matmul %arg0
// CHECK:       graph.gather %[[H]]
func.func @more_indices_than_rows(%x: tensor<8x4xf32>, %w: tensor<4x6xf32>, %keep: tensor<9x1xi64>)
    -> tensor<9x6xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x6xf32>
  %rows = graph.gather %h, %keep axis 0 : tensor<8x6xf32>, tensor<9x1xi64>
  return %rows : tensor<9x6xf32>
}

// -----

// The 64 x 3 columns of the weight would be larger than the 2 x 8 result.
// CHECK-LABEL: func.func @columns_of_a_weight_are_not_copied
// CHECK:       %[[H:.*]] = graph.matmul %arg0
// CHECK:       graph.gather %[[H]]
graph.parameter @w frozen : tensor<64x8xf32>
func.func @columns_of_a_weight_are_not_copied(%x: tensor<2x64xf32>, %keep: tensor<1x3xi64>)
    -> tensor<2x3xf32> {
  %w = graph.read @w : tensor<64x8xf32>
  %h = graph.matmul %x, %w : tensor<2x64xf32>, tensor<64x8xf32>
  %columns = graph.gather %h, %keep axis 1 : tensor<2x8xf32>, tensor<1x3xi64>
  return %columns : tensor<2x3xf32>
}

// -----

// One query needs every key. Under a causal mask, its position matters too.
// CHECK-LABEL: func.func @one_query
// CHECK-DAG:   graph.attention %{{[0-9]+}}, %arg0, %arg0 : tensor<2x4x1x16xf32>
// CHECK-DAG:   graph.attention %arg0, %arg0, %arg0 causal
!heads = tensor<2x4x8x16xf32>
func.func @one_query(%x: !heads) -> tensor<2x4x1x16xf32> {
  %plain = graph.attention %x, %x, %x : !heads, !heads, !heads
  %causal = graph.attention %x, %x, %x causal : !heads, !heads, !heads
  %both = graph.add %plain, %causal : !heads
  %y = graph.slice %both axis 2 from 5 to 6 : !heads
  return %y : tensor<2x4x1x16xf32>
}

// -----

// CHECK-LABEL: func.func @random_numbers_keep_their_places
// CHECK:       %[[NOISE:.*]] = graph.uniform {{.*}} to tensor<8x4xf32>
// CHECK-DAG:   graph.slice %[[NOISE]] axis 0 from 3 to 4
// CHECK-DAG:   graph.tanh {{.*}} : tensor<1x4xf32>
func.func @random_numbers_keep_their_places(%x: tensor<8x4xf32>) -> tensor<1x4xf32> {
  %h = graph.tanh %x : tensor<8x4xf32>
  %y = graph.dropout %h probability 0.5 : tensor<8x4xf32>
  %row = graph.slice %y axis 0 from 3 to 4 : tensor<8x4xf32>
  return %row : tensor<1x4xf32>
}

// -----

// CHECK-LABEL: func.func @past_two_to_the_31
// CHECK-NEXT:  graph.slice %arg0 axis 0 from 4294967297 to 4294967299
// CHECK-NEXT:  graph.tanh {{.*}} : tensor<2x4xf32>
func.func @past_two_to_the_31(%x: tensor<8589934592x4xf32>) -> tensor<2x4xf32> {
  %h = graph.tanh %x : tensor<8589934592x4xf32>
  %rows = graph.slice %h axis 0 from 4294967297 to 4294967299 : tensor<8589934592x4xf32>
  return %rows : tensor<2x4xf32>
}

// -----

// A slice of the logits would keep them from running in pieces.
// CHECK-LABEL: func.func @reduction_of_a_whole_product
// CHECK:       %[[BEST:.*]] = graph.max {{.*}} : tensor<8x64xf32>
// CHECK:       graph.slice %[[BEST]] axis 0 from 0 to 4
func.func @reduction_of_a_whole_product(%x: tensor<8x4xf32>, %w: tensor<4x64xf32>)
    -> (tensor<8xf32>, tensor<4xf32>) {
  %logits = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x64xf32>
  %total = graph.sum %logits over [1] : tensor<8x64xf32>
  %sizes = graph.abs %logits : tensor<8x64xf32>
  %best = graph.max %sizes over [1] : tensor<8x64xf32>
  %half = graph.slice %best axis 0 from 0 to 4 : tensor<8xf32>
  return %total, %half : tensor<8xf32>, tensor<4xf32>
}
