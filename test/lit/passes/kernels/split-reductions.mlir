// RUN: berth-opt %s --split-reductions | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: berth-opt %s --split-reductions=target=cuda | FileCheck %s --check-prefixes=CHECK,CUDA

// A part has at least 128 rows, so 1024 rows make 8 parts.
// CHECK-LABEL: func.func @long_columns_take_two_stages
// CHECK-NEXT:  %[[X:.*]] = graph.reshape %arg0 : tensor<1024x4xf32> to tensor<8x128x4xf32>
// CHECK-NEXT:  %[[PARTS:.*]] = graph.sum %[[X]] over [1] keep
// CHECK-NEXT:  %[[SUM:.*]] = graph.sum %[[PARTS]] over [0] keep
// CHECK-NEXT:  %[[Y:.*]] = graph.reshape %[[SUM]] : tensor<1x1x4xf32> to tensor<4xf32>
// CHECK-NEXT:  return %[[Y]]
func.func @long_columns_take_two_stages(%x: tensor<1024x4xf32>) -> tensor<4xf32> {
  %y = graph.sum %x over [0] : tensor<1024x4xf32>
  return %y : tensor<4xf32>
}

// 384 / 128 = 3 parts are not worth a second kernel.
// CHECK-LABEL: func.func @short_columns_take_one
// CHECK-NEXT:  graph.sum %arg0
func.func @short_columns_take_one(%x: tensor<384x4xf32>) -> tensor<4xf32> {
  %y = graph.sum %x over [0] : tensor<384x4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func.func @long_rows_take_one
// CHECK-NEXT:  graph.sum %arg0
func.func @long_rows_take_one(%x: tensor<4x1024xf32>) -> tensor<4xf32> {
  %y = graph.sum %x over [1] : tensor<4x1024xf32>
  return %y : tensor<4xf32>
}

// 131072 / 128 = 1024 parts are more than either target takes.
// CHECK-LABEL: func.func @target_limits_the_parts
// CPU-NEXT:    to tensor<32x4096xf32>
// CUDA-NEXT:   to tensor<512x256xf32>
func.func @target_limits_the_parts(%x: tensor<131072xf32>) -> tensor<f32> {
  %y = graph.sum %x over [0] : tensor<131072xf32>
  return %y : tensor<f32>
}

// Of at most 1000 / 128 = 7 parts, 5 divide 1000. Both stages keep the combiner.
// CHECK-LABEL: func.func @parts_are_equal
// CHECK-NEXT:  to tensor<5x200x4xf32>
// CHECK-NEXT:  graph.max %{{.*}} over [1]
// CHECK-NEXT:  graph.max %{{.*}} over [0]
func.func @parts_are_equal(%x: tensor<1000x4xf32>) -> tensor<4xf32> {
  %y = graph.max %x over [0] : tensor<1000x4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: func.func @prime_length_has_no_equal_parts
// CHECK-NEXT:  graph.max %arg0
func.func @prime_length_has_no_equal_parts(%x: tensor<1009x4xf32>) -> tensor<4xf32> {
  %y = graph.max %x over [0] : tensor<1009x4xf32>
  return %y : tensor<4xf32>
}

// An axis of size 1 does not lead. Each result combines 8 * 64 = 512 elements: 4 parts.
// CHECK-LABEL: func.func @inner_axes_join_the_first_stage
// CHECK-NEXT:  to tensor<4x2x3x64xf32>
// CHECK-NEXT:  graph.sum %{{.*}} over [1, 3] keep
// CHECK-NEXT:  graph.sum %{{.*}} over [0] keep : tensor<4x1x3x1xf32>
func.func @inner_axes_join_the_first_stage(%x: tensor<1x8x3x64xf32>) -> tensor<1x1x3x1xf32> {
  %y = graph.sum %x over [1, 3] keep : tensor<1x8x3x64xf32>
  return %y : tensor<1x1x3x1xf32>
}

// BatchNorm's 16 samples alone would leave most of a GPU idle.
// CHECK-LABEL: func.func @a_short_axis_leaves_parts_to_the_next
// CPU-NEXT:    graph.sum %arg0 over [2, 3] keep
// CUDA-NEXT:   to tensor<16x64x14x4x56xf32>
// CUDA-NEXT:   graph.sum %{{.*}} over [3, 4] keep
// CUDA-NEXT:   graph.sum %{{.*}} over [0, 2] keep
func.func @a_short_axis_leaves_parts_to_the_next(%x: tensor<16x64x56x56xf32>) -> tensor<64xf32> {
  %y = graph.sum %x over [0, 2, 3] : tensor<16x64x56x56xf32>
  return %y : tensor<64xf32>
}
