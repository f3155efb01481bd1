// RUN: berth-opt %s | berth-opt | FileCheck %s
// RUN: berth-opt %s --mlir-print-op-generic | berth-opt | FileCheck %s

// Every op parses and prints.

!m = tensor<8x4xf32>
!v = tensor<8xf32>

// CHECK: plan.binding @w frozen : tensor<8x4xf32> = #graph.normal<{{.*}}> {aliases = ["head.w"]}
plan.binding @w frozen : !m = #graph.normal<0.02> {aliases = ["head.w"]}
// CHECK: plan.binding @block saved : tensor<256xi8>
plan.binding @block saved : tensor<256xi8>

// CHECK:      plan.routine @scan : (tensor<8x4xf32>) -> tensor<8x4xf32>
// CHECK-SAME: calls "cumsum" with "Cumsum" {{\[\[}}"axis", 1]]
// CHECK-SAME: views [#plan.view<[8, 4] by [1, 8] at 0>, f32, #plan.view<[8, 4] by [4, 1] at 0>]
// CHECK-SAME: {workspace_bytes = 64 : i64}
plan.routine @scan : (!m) -> !m calls "cumsum" with "Cumsum" [["axis", 1]]
    views [#plan.view<[8, 4] by [1, 8] at 0>, f32, #plan.view<[8, 4] by [4, 1] at 0>]
    {workspace_bytes = 64}

// CHECK: plan.fused @largest : (tensor<8x4xf32>) -> tensor<8xf32> rows [8] lanes [4] {
plan.fused @largest : (!m) -> !v rows [8] lanes [4] {
  // CHECK-NEXT: %[[I:.*]] = plan.index by [0, 1] at -1
  %i = plan.index by [0, 1] at -1
  // CHECK-NEXT: %[[YES:.*]] = arith.constant true
  %yes = arith.constant true
  // CHECK-NEXT: %[[X:.*]] = plan.load 0 by [4, 0] at 1 plus %[[I]] if %[[YES]] : f32
  %x = plan.load 0 by [4, 0] at 1 plus %i if %yes : f32
  // CHECK-NEXT: %[[MAX:.*]] = plan.reduce max %[[X]] : f32
  %max = plan.reduce max %x : f32
  // CHECK-NEXT: plan.store %[[MAX]] to 0 by [1, 0] : f32
  plan.store %max to 0 by [1, 0] : f32
}

// CHECK-LABEL: plan.entry @entry
plan.entry @entry train {
  // CHECK-NEXT: %[[W:.*]] = plan.read @w : tensor<8x4xf32>
  %w = plan.read @w : !m
  // CHECK-NEXT: %[[HOME:.*]] = plan.bound @block at 128
  %home = plan.bound @block at 128
  // CHECK-NEXT: %[[SCRATCH:.*]] = plan.alloc 64 live [0, 1] at 4096
  %scratch = plan.alloc 64 live [0, 1] at 4096
  // CHECK-NEXT: %[[Y:.*]] = plan.launch @scan(%[[W]]) into (%[[HOME]]) using %[[SCRATCH]] :
  %y = plan.launch @scan(%w) into (%home) using %scratch : (!m) -> !m
  // CHECK-NEXT: plan.boundary
  plan.boundary
  // CHECK-NEXT: plan.launch @largest(%[[Y]]) : (tensor<8x4xf32>) -> tensor<8xf32>
  %z = plan.launch @largest(%y) : (!m) -> !v
  // CHECK-NEXT: plan.write @block at 128, %[[Y]] : tensor<8x4xf32>
  plan.write @block at 128, %y : !m
  plan.return
}
