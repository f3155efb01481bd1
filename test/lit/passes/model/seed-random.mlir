// RUN: berth-opt %s --split-input-file --seed-random --verify-diagnostics | FileCheck %s

!v = tensor<4xf32>

// Both draws read the state as the call found it, and differ by their sites. Adding (0, 1) counts
// the call and keeps the seed.
// CHECK-LABEL: func.func @each_draw_has_its_own_site
// CHECK-NEXT:  %[[STATE:.*]] = graph.read @random.state
// CHECK-NEXT:  %[[STEP:.*]] = graph.iota : tensor<2xi64>
// CHECK:       %[[NEXT:.*]] = graph.add %[[STATE]], %[[STEP]]
// CHECK-NEXT:  graph.write @random.state, %[[NEXT]]
// CHECK-NEXT:  %[[A:.*]] = graph.uniform %[[STATE]] site 0
// CHECK-NEXT:  %[[B:.*]] = graph.uniform %[[STATE]] site 1
// CHECK-NEXT:  return %[[A]], %[[B]]
func.func @each_draw_has_its_own_site() -> (!v, !v) {
  %a = graph.random : !v
  %b = graph.random : !v
  return %a, %b : !v, !v
}

// CHECK-LABEL: func.func @entries_share_the_state
// CHECK:       graph.write @random.state,
func.func @entries_share_the_state() -> !v {
  %a = graph.random : !v
  return %a : !v
}

// So evaluating between two steps does not change the second one's dropout.
// CHECK-LABEL: func.func @entry_without_draws_does_not_count
// CHECK-NEXT:  return
func.func @entry_without_draws_does_not_count(%x: !v) -> !v {
  return %x : !v
}

// CHECK:     graph.buffer @random.state : tensor<2xi64> = dense<0>
// CHECK-NOT: graph.buffer

// -----

// CHECK-LABEL: func.func @model_without_draws_has_no_state
// CHECK-NOT:   random.state
func.func @model_without_draws_has_no_state() {
  return
}

// -----

// expected-error @below {{the name "random.state" is reserved for Berth's own state}}
graph.buffer @random.state : tensor<f32>
func.func @name_is_taken() -> tensor<4xf32> {
  %a = graph.random : tensor<4xf32>
  return %a : tensor<4xf32>
}
