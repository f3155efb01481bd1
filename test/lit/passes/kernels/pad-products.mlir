// RUN: berth-opt %s --pad-products | FileCheck %s
// RUN: berth-opt %s --pad-products=room=1000 | FileCheck %s --check-prefix=TIGHT

// TIGHT-NOT: graph.pad

!hidden = tensor<256x128xbf16>
!table = tensor<1001x128xbf16>
!logits = tensor<256x1001xbf16>

// The three products of an output layer pad its weight once, and the cotangent once.
// CHECK-LABEL: func.func @vocabulary
// CHECK:       %[[W:.*]] = graph.pad %arg1 axis 0 before 0 after 7
// CHECK:       graph.pad %arg3 axis 0 before 0 after 7 : tensor<1001xbf16>
// CHECK:       %[[ALL:.*]] = graph.gemm {{.*}} tensor<128x1008xbf16>, tensor<256x1008xbf16>
// CHECK:       graph.slice %[[ALL]]
// CHECK:       %[[G:.*]] = graph.pad %arg2 axis 1 before 0 after 7
// CHECK:       graph.gemm %[[G]], %[[W]]
// CHECK-NOT:   graph.pad
// CHECK:       graph.gemm {{.*}} : tensor<1001x256xbf16>, tensor<256x128xbf16>
func.func @vocabulary(%x: !hidden, %w: !table, %g: !logits, %b: tensor<1001xbf16>)
    -> (!logits, !hidden, !table) attributes {graph.entry = "evaluate"} {
  %wt = graph.transpose %w [1, 0] : !table
  %bias = graph.broadcast %b : tensor<1001xbf16> to !logits
  %y = graph.gemm %x, %wt plus %bias : !hidden, tensor<128x1001xbf16>, !logits
  %dx = graph.gemm %g, %w : !logits, !table
  %gt = graph.transpose %g [1, 0] : !logits
  %dw = graph.gemm %gt, %x : tensor<1001x256xbf16>, !hidden
  return %y, %dx, %dw : !logits, !hidden, !table
}

// CHECK-LABEL: func.func @thin_or_wide
// CHECK-NOT:   graph.pad
func.func @thin_or_wide(%x: !hidden, %head: tensor<128x10xbf16>, %y: tensor<256x128xf32>,
                        %w: tensor<128x1001xf32>) -> (tensor<256x10xbf16>, tensor<256x1001xf32>)
    attributes {graph.entry = "evaluate"} {
  %classes = graph.gemm %x, %head : !hidden, tensor<128x10xbf16>
  %logits = graph.gemm %y, %w : tensor<256x128xf32>, tensor<128x1001xf32>
  return %classes, %logits : tensor<256x10xbf16>, tensor<256x1001xf32>
}
