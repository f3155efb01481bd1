// RUN: berth-opt %s --simplify=expand-layers --fold-into-routines --bind-entries --form-kernels \
// RUN:   | FileCheck %s --implicit-check-not=plan.launch

// Only the input is copied to channels-last. The bias and the shortcut cost no launch of their own.

// CHECK-LABEL: plan.entry @stays_channels_last
// CHECK:       %[[X:.*]] = plan.launch @fused{{.*}} : (tensor<2x4x8x6xf32>) -> tensor<2x8x6x4xf32>
// CHECK:       %[[H:.*]] = plan.launch @convolution{{.*}}(%[[X]], {{.*}}, tensor<4x1x1xf32>) ->
// CHECK:       %[[R:.*]] = plan.launch @fused{{.*}}(%[[H]]) {{.*}} -> tensor<2x8x6x4xf32>
// CHECK:       %[[Y:.*]] = plan.launch @convolution{{.*}}(%[[R]], %{{.*}}, %[[R]])
// CHECK:       plan.launch @maxPool{{.*}}(%[[Y]])
!images = tensor<2x4x8x6xf32>
!weight = tensor<4x4x3x3xf32>
func.func @stays_channels_last(%x: !images, %w: !weight, %bias: tensor<4x1x1xf32>)
    -> tensor<2x4x3x4xf32> attributes {graph.entry = "evaluate"} {
  %h = graph.convolution %x, %w before [1, 1] after [1, 1] : !images, !weight
  %shifted = graph.add %h, %bias : !images, tensor<4x1x1xf32>
  %r = graph.relu %shifted : !images
  %branch = graph.convolution %r, %w before [1, 1] after [1, 1] : !images, !weight
  %y = graph.add %branch, %r : !images
  %pooled = graph.max_pool %y window [2, 2] stride [2, 2] : !images
  %out = graph.transpose %pooled [0, 2, 3, 1] : tensor<2x4x4x3xf32>
  return %out : tensor<2x4x3x4xf32>
}
