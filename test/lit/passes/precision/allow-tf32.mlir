// RUN: berth-opt %s --simplify=expand-layers --allow-tf32 | FileCheck %s

!half = tensor<8x8xbf16>
!wide = tensor<8x8xf32>

// CHECK-LABEL: func.func @adapter
// CHECK:       %[[BASE:.*]] = graph.gemm %arg0, %arg0 :
// CHECK:       %[[X:.*]] = graph.cast %[[BASE]]
// CHECK:       %[[DOWN:.*]] = graph.gemm %[[X]], %arg1 {tf32}
// CHECK:       graph.gemm %[[DOWN]], %arg1 {tf32}
// CHECK:       graph.gemm %arg1, %[[X]] {exact}
// CHECK:       graph.gemm %arg1, %arg1 :
// CHECK:       %[[GIVEN:.*]] = graph.cast %arg0
// CHECK:       graph.gemm %[[GIVEN]], %arg1 :
func.func @adapter(%h: !half, %w: !wide) -> (!wide, !wide, !wide, !wide)
    attributes {graph.entry = "evaluate"} {
  %base = graph.matmul %h, %h : !half, !half
  %x = graph.cast %base : !half to !wide
  %down = graph.matmul %x, %w : !wide, !wide
  %up = graph.matmul %down, %w : !wide, !wide
  %router = graph.matmul %w, %x {graph.exact} : !wide, !wide
  %table = graph.matmul %w, %w : !wide, !wide
  // No product has rounded this one, so eager's result is good to all the bits of an f32.
  %given = graph.cast %h : !half to !wide
  %first = graph.matmul %given, %w : !wide, !wide
  return %up, %router, %table, %first : !wide, !wide, !wide, !wide
}
