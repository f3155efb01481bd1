// RUN: berth-opt %s --split-input-file --verify-diagnostics --weigh-calls --seed-random \
// RUN:   --differentiate --prune-frozen --accumulate-gradients="calls=4 data-parallel" \
// RUN:   | FileCheck %s

graph.parameter @early trainable : tensor<f32>
graph.parameter @large trainable : tensor<16384xf32>
graph.parameter @late trainable : tensor<f32>
graph.parameter @unreached trainable : tensor<f32>
graph.parameter @wide trainable : tensor<f64>

// The weight is the loss's cotangent. Random numbers move by the rank, but the state does not.
// CHECK-LABEL: func.func @first
// CHECK:       graph.read @optimizer.call_weight
// CHECK:       %[[CHOSEN:.*]] = graph.select
// CHECK:       %[[STATE:.*]] = graph.read @random.state
// CHECK:       %[[OFFSET:.*]] = graph.read @random.offset
// CHECK:       %[[OWN:.*]] = graph.add %[[STATE]], %[[OFFSET]]
// CHECK:       %[[NEXT:.*]] = graph.add %[[STATE]],
// CHECK:       graph.write @random.state, %[[NEXT]]
// CHECK:       graph.uniform %[[OWN]]
// CHECK:       graph.backward of []
// CHECK:       %[[WEIGHT:.*]] = graph.cast %[[CHOSEN]]
// CHECK:       %[[OLD:.*]] = graph.read @late.grad_sum
// CHECK:       %[[NEW:.*]] = graph.add %[[OLD]], %[[WEIGHT]]
// CHECK:       graph.write @late.grad_sum, %[[NEW]]
// CHECK:       graph.write @optimizer.totals
func.func @first() -> tensor<f32> {
  %late = graph.read @late : tensor<f32>
  %noise = graph.random : tensor<f32>
  %loss = graph.add %late, %noise : tensor<f32>
  return %loss : tensor<f32>
}

func.func @second() -> tensor<f32> {
  %wide = graph.read @wide : tensor<f64>
  %large = graph.read @large : tensor<16384xf32>
  %early = graph.read @early : tensor<f32>
  %narrow = graph.cast %wide : tensor<f64> to tensor<f32>
  %sum = graph.sum %large over [0] : tensor<16384xf32>
  %product = graph.mul %narrow, %sum : tensor<f32>
  %loss = graph.mul %product, %early : tensor<f32>
  return %loss : tensor<f32>
}

// Buckets hold what any entry reaches, last parameter first. One ends at 64 KiB, or with its type.
// CHECK-NOT:   graph.gradient
// CHECK-LABEL: func.func @update
// CHECK-SAME:  calls = 4, dataParallel = true
// CHECK-SAME{LITERAL}: buckets = [["wide.grad_sum"], ["late.grad_sum", "large.grad_sum"], ["early.grad_sum"], ["optimizer.totals"]]
// CHECK-COUNT-4: graph.gradient

// The sums lie in the same order.
// CHECK:       graph.buffer @wide.grad_sum {{.*}} {owner = "wide", role = "accumulator", slot = "grad_sum"}
// CHECK-NEXT:  graph.buffer @late.grad_sum
// CHECK-NEXT:  graph.buffer @large.grad_sum
// CHECK-NEXT:  graph.buffer @early.grad_sum
// CHECK-NEXT:  graph.buffer @optimizer.totals

// -----

// expected-error @below {{the name 'update' is needed for the entry that updates}}
graph.parameter @update trainable : tensor<f32>
func.func @train() -> tensor<f32> {
  %update = graph.read @update : tensor<f32>
  return %update : tensor<f32>
}
