// The decision behind each answer in docs/guide/questions.md. Every save is listed.

// RUN: berth-opt %s --split-input-file --simplify --push-slices --differentiate --prune-frozen \
// RUN:   --simplify=expand-layers --fold-into-routines --prune-saved --pack-booleans \
// RUN:   | FileCheck %s --implicit-check-not=graph.save

// Of the input, the rank-2 value and the result, frozen weights ask for none.
// CHECK-LABEL: func.func @lora
// CHECK:       graph.save %{{.*}} : tensor<32x2xf32>
// CHECK:       graph.backward
!rows = tensor<32x16xf32>
graph.parameter @base frozen : tensor<16x16xf32>
graph.parameter @down frozen : tensor<16x2xf32>
graph.parameter @up trainable : tensor<2x16xf32>
func.func @lora(%x: !rows) -> tensor<f32> {
  %base = graph.read @base : tensor<16x16xf32>
  %down = graph.read @down : tensor<16x2xf32>
  %up = graph.read @up : tensor<2x16xf32>
  %wide = graph.matmul %x, %base : !rows, tensor<16x16xf32>
  %low = graph.matmul %x, %down : !rows, tensor<16x2xf32>
  %change = graph.matmul %low, %up : tensor<32x2xf32>, tensor<2x16xf32>
  %h = graph.add %wide, %change : !rows
  %y = graph.matmul %h, %base : !rows, tensor<16x16xf32>
  %loss = graph.sum %y over [0, 1] : !rows
  return %loss : tensor<f32>
}

// -----

// One bit for each ReLU output, and two for each pooled one.
// CHECK-LABEL: func.func @frozen_middle
// CHECK-COUNT-2: graph.save %{{.*}}xi8>
// CHECK:       graph.backward
!images = tensor<2x16x8x8xf32>
graph.parameter @w frozen : tensor<16x16x1x1xf32>
graph.buffer @scale : tensor<16x1x1xf32>
func.func @frozen_middle(%x: !images {graph.wrt}) -> tensor<f32> {
  %w = graph.read @w : tensor<16x16x1x1xf32>
  %scale = graph.read @scale : tensor<16x1x1xf32>
  %h = graph.convolution %x, %w : !images, tensor<16x16x1x1xf32>
  %normalized = graph.mul %h, %scale : !images, tensor<16x1x1xf32>
  %active = graph.relu %normalized : !images
  %y = graph.max_pool %active window [2, 2] stride [2, 2] : !images
  %loss = graph.sum %y over [0, 1, 2, 3] : tensor<2x16x4x4xf32>
  return %loss : tensor<f32>
}

// -----

// CHECK-LABEL: func.func @one_row
// CHECK:       graph.save %arg0
// CHECK:       graph.gemm {{.*}} : tensor<1x16xf32>
// CHECK-NEXT:  graph.save %{{.*}} : tensor<1x16xf32>
// CHECK:       graph.backward
!rows = tensor<32x16xf32>
graph.parameter @w trainable : tensor<16x16xf32>
func.func @one_row(%x: !rows) -> tensor<f32> {
  %w = graph.read @w : tensor<16x16xf32>
  %h = graph.matmul %x, %w : !rows, tensor<16x16xf32>
  %y = graph.matmul %h, %w : !rows, tensor<16x16xf32>
  %row = graph.slice %y axis 0 from 0 to 1 : !rows
  %loss = graph.sum %row over [0, 1] : tensor<1x16xf32>
  return %loss : tensor<f32>
}

// -----

// One save serves the backward of both losses, and that of each.
// CHECK-LABEL: func.func @two_losses
// CHECK:       %[[SHARED:.*]] = graph.gemm
// CHECK-NEXT:  %[[KEPT:.*]] = graph.save %[[SHARED]]
// CHECK:       graph.backward of [0, 1]
// CHECK:       graph.backward of [0]
// CHECK-NOT:   graph.sin
// CHECK:       graph.cos %[[KEPT]]
// CHECK-NOT:   graph.sin
// CHECK:       graph.backward of [1]
// CHECK-NOT:   graph.cos
// CHECK:       graph.sin %[[KEPT]]
// CHECK-NOT:   graph.cos
!rows = tensor<32x16xf32>
graph.parameter @w frozen : tensor<16x16xf32>
func.func @two_losses(%x: !rows {graph.wrt}) -> (tensor<f32>, tensor<f32>)
    attributes {graph.entry = "split"} {
  %w = graph.read @w : tensor<16x16xf32>
  %shared = graph.matmul %x, %w : !rows, tensor<16x16xf32>
  %a = graph.sin %shared : !rows
  %b = graph.cos %shared : !rows
  %first = graph.sum %a over [0, 1] : !rows
  %second = graph.sum %b over [0, 1] : !rows
  return %first, %second : tensor<f32>, tensor<f32>
}

// -----

// CHECK-LABEL: func.func @forward_only
// CHECK-NOT:   graph.backward
!rows = tensor<32x16xf32>
graph.parameter @w trainable : tensor<16x16xf32>
func.func @forward_only(%x: !rows) -> !rows attributes {graph.entry = "evaluate"} {
  %w = graph.read @w : tensor<16x16xf32>
  %h = graph.matmul %x, %w : !rows, tensor<16x16xf32>
  %active = graph.gelu %h : !rows
  %y = graph.matmul %active, %w : !rows, tensor<16x16xf32>
  return %y : !rows
}
