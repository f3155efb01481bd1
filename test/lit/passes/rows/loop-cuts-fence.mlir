// RUN: berth-opt %s --mark-rows=always --differentiate --simplify=expand-layers \
// RUN:   --attach-optimizer --bind-entries -o %t
// RUN: berth-opt %t --skip-rows | FileCheck %s --check-prefix=WHOLE
// RUN: berth-opt %t --stream=pieces=2 --skip-rows | FileCheck %s --implicit-check-not=graph.set_size

// The sum ends the loop inside the fence. Skipped rows would reach the logarithm as zeros, and the
// mask would then make NaNs of them, so every row is computed.
// WHOLE: graph.set_size
// CHECK: plan.loop
// CHECK: plan.yield
// CHECK: graph.log
func.func @train(%x: tensor<8x4xf32>, %w: tensor<4x4xf32>, %m: tensor<8x1xf32>)
    -> tensor<8x4xf32> {
  %h = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x4xf32>
  %live = graph.mul %h, %m : tensor<8x4xf32>, tensor<8x1xf32>
  %total = graph.sum %live over [0, 1] : tensor<8x4xf32>
  %scaled = graph.mul %h, %total : tensor<8x4xf32>, tensor<f32>
  %log = graph.log %scaled : tensor<8x4xf32>
  %y = graph.mul %log, %m : tensor<8x4xf32>, tensor<8x1xf32>
  return %y : tensor<8x4xf32>
}
