// RUN: berth-opt %s --differentiate --prune-frozen | FileCheck %s

!s = tensor<f32>

graph.parameter @frozen frozen : !s
graph.parameter @first trainable : !s
graph.parameter @last trainable : !s

// Each case is (x * a) * b. The gradient of b takes one product, and that of a two more.

// CHECK-LABEL:   func.func @trainable_weights_keep_their_gradients
// CHECK:         graph.backward
// CHECK-NEXT:    graph.mul
// CHECK-NEXT:    graph.gradient @last
// CHECK-NEXT:    graph.mul
// CHECK-NEXT:    graph.mul
// CHECK-NEXT:    graph.gradient @first
// CHECK-NEXT:    return
func.func @trainable_weights_keep_their_gradients(%x: !s) -> !s {
  %a = graph.read @first : !s
  %b = graph.read @last : !s
  %h = graph.mul %x, %a : !s
  %y = graph.mul %h, %b : !s
  return %y : !s
}

// CHECK-LABEL: func.func @backward_stops_at_a_frozen_first_layer
// CHECK:       graph.backward
// CHECK-NEXT:  graph.mul
// CHECK-NEXT:  graph.gradient @last
// CHECK-NEXT:  return
func.func @backward_stops_at_a_frozen_first_layer(%x: !s) -> !s {
  %a = graph.read @frozen : !s
  %b = graph.read @last : !s
  %h = graph.mul %x, %a : !s
  %y = graph.mul %h, %b : !s
  return %y : !s
}

// CHECK-LABEL: func.func @backward_passes_through_a_frozen_last_layer
// CHECK:       %[[B:.*]] = graph.read @frozen
// CHECK:       %[[G:.*]] = graph.backward
// CHECK-NEXT:  %[[DH:.*]] = graph.mul %[[G]], %[[B]]
// CHECK-NEXT:  %[[DA:.*]] = graph.mul %[[DH]]
// CHECK-NEXT:  graph.gradient @first, %[[DA]]
// CHECK-NEXT:  return
func.func @backward_passes_through_a_frozen_last_layer(%x: !s) -> !s {
  %a = graph.read @first : !s
  %b = graph.read @frozen : !s
  %h = graph.mul %x, %a : !s
  %y = graph.mul %h, %b : !s
  return %y : !s
}

// CHECK-LABEL: func.func @marked_argument_keeps_its_path
// CHECK:       graph.backward
// CHECK-NEXT:  %[[DX:.*]] = graph.mul
// CHECK-NEXT:  graph.gradient 0{{.*}}, %[[DX]]
// CHECK-NEXT:  return
func.func @marked_argument_keeps_its_path(%x: !s {graph.wrt}) -> !s {
  %a = graph.read @frozen : !s
  %y = graph.mul %x, %a : !s
  return %y : !s
}

// CHECK-LABEL: func.func @frozen_model_keeps_only_forward
// CHECK:       %[[Y:.*]] = graph.mul %arg0
// CHECK:       graph.backward
// CHECK-NEXT:  return %[[Y]]
func.func @frozen_model_keeps_only_forward(%x: !s) -> !s {
  %a = graph.read @frozen : !s
  %y = graph.mul %x, %a : !s
  return %y : !s
}
