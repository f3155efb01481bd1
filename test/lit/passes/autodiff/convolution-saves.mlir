// RUN: berth-opt %s --split-input-file --differentiate --prune-frozen --simplify=expand-layers \
// RUN:   --fold-into-routines --prune-saved | FileCheck %s --implicit-check-not=graph.save

// What convolution and pooling keep for backward. Every save is listed.

// CHECK-LABEL: func.func @frozen_convolution_and_average_save_nothing
// CHECK:       graph.backward
// CHECK:       graph.average_pool_backward
// CHECK-NOT:   graph.convolution_weight_gradient
!images = tensor<2x4x8x8xf32>
!weight = tensor<4x4x1x1xf32>
graph.parameter @w frozen : !weight
func.func @frozen_convolution_and_average_save_nothing(%x: !images {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : !weight
  %h = graph.convolution %x, %w : !images, !weight
  %y = graph.transposed_convolution %h, %w : !images, !weight
  %z = graph.average_pool %y window [1, 1] : !images
  %loss = graph.sum %z over [0, 1, 2, 3] : !images
  return %loss : tensor<f32>
}

// -----

// The second use of the weight adds its gradient to the first's.
// CHECK-LABEL: func.func @trainable_convolution_saves_its_input
// CHECK:       graph.save %arg0
// CHECK:       %[[H:.*]] = graph.convolution_forward
// CHECK-NEXT:  graph.save %[[H]]
// CHECK:       graph.backward
// CHECK:       %[[DW:.*]] = graph.convolution_weight_gradient
// CHECK:       %[[SUM:.*]] = graph.convolution_weight_gradient %{{.*}}, %{{.*}}, %[[DW]] {
// CHECK-NEXT:  graph.gradient @w, %[[SUM]]
!images = tensor<2x4x8x8xf32>
!weight = tensor<4x4x1x1xf32>
graph.parameter @w trainable : !weight
func.func @trainable_convolution_saves_its_input(%x: !images) -> tensor<f32> {
  %w = graph.read @w : !weight
  %h = graph.convolution %x, %w : !images, !weight
  %y = graph.convolution %h, %w : !images, !weight
  %loss = graph.sum %y over [0, 1, 2, 3] : !images
  return %loss : tensor<f32>
}

// -----

// Nine taps take four bits, and 16 channels two bytes for each of those.
// CHECK-LABEL: func.func @max_pool_saves_only_its_winners
// CHECK:       %{{.*}}, %[[BITS:.*]] = graph.max_pool_forward
// CHECK-NEXT:  %[[WINNERS:.*]] = graph.save %[[BITS]] : tensor<2x3x3x4x2xi8>
// CHECK-NOT:   graph.max_pool_forward
// CHECK:       graph.max_pool_backward %{{.*}}, %[[WINNERS]]
func.func @max_pool_saves_only_its_winners(%x: tensor<2x16x8x8xf32> {graph.wrt}) -> tensor<f32> {
  %y = graph.max_pool %x window [3, 3] stride [2, 2] : tensor<2x16x8x8xf32>
  %loss = graph.sum %y over [0, 1, 2, 3] : tensor<2x16x3x3xf32>
  return %loss : tensor<f32>
}
