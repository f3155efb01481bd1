// RUN: berth-opt %s --split-factors | FileCheck %s

!half = tensor<2048x2048xbf16>
!wide = tensor<2048x2048xf32>
!down = tensor<2048x16xf32>
!up = tensor<16x2048xf32>

// CHECK-LABEL: func.func @adapter
// CHECK-NOT:   2048x2048xf32
// CHECK:       %[[Y:.*]] = graph.gemm {{.*}} plus %arg0 {alpha = 2.{{.*}} : tensor<2048x48xbf16>, tensor<48x2048xbf16>
// CHECK-NEXT:  return %[[Y]]
func.func @adapter(%base: !half, %t: !down, %b: !up) -> !half attributes {graph.entry = "evaluate"} {
  %delta = graph.gemm %t, %b {alpha = 2.0, tf32} : !down, !up
  %x = graph.cast %base : !half to !wide
  %sum = graph.add %x, %delta : !wide, !wide
  %y = graph.cast %sum : !wide to !half
  return %y : !half
}

// CHECK-LABEL: func.func @needed_in_f32
// CHECK-NOT:   x48x
func.func @needed_in_f32(%t: !down, %b: !up) -> (!half, !half, !wide)
    attributes {graph.entry = "evaluate"} {
  %shared = graph.gemm %t, %b {tf32} : !down, !up
  %y = graph.cast %shared : !wide to !half
  %exact = graph.gemm %t, %b : !down, !up
  %z = graph.cast %exact : !wide to !half
  return %y, %z, %shared : !half, !half, !wide
}
