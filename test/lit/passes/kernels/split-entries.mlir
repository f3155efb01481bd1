// RUN: berth-opt %s --split-input-file --seed-random --differentiate --prune-frozen \
// RUN:   --simplify=expand-layers --fold-into-routines --prune-saved --attach-optimizer \
// RUN:   --simplify=merge=false --fold-into-routines --bind-entries --form-kernels \
// RUN:   --split-entries --verify-diagnostics | FileCheck %s

!m = tensor<4x4xf32>

graph.parameter @trunk trainable : !m
graph.parameter @left trainable : !m
graph.parameter @right trainable : !m

// Only the trunk's result is saved: the input and the weights stay where they are.
// CHECK:       plan.binding @heads.saved saved : tensor<64xi8>
// CHECK-LABEL: plan.entry @heads.forward
// CHECK-SAME:  forward attributes {inputs = [@heads.x], outputs = [@heads.a, @heads.b]
// CHECK:       %[[SHARED:.*]] = plan.launch
// CHECK-COUNT-2: plan.launch
// CHECK-NOT:   plan.launch
// CHECK:       plan.write @heads.saved, %[[SHARED]]

// With both cotangents, the trunk's gradient is still one product.
// CHECK-LABEL: plan.entry @heads.backward
// CHECK-SAME:  inputs = [@heads.a.grad, @heads.b.grad, @heads.x, @left, @right]
// CHECK-COUNT-5: plan.launch
// CHECK-NOT:   plan.launch
// CHECK-NOT:   plan.write @heads.saved

// One loss does none of the other's work, and leaves the other head's gradient alone.
// CHECK-LABEL: plan.entry @heads.backward.a
// CHECK-SAME:  backward attributes {inputs = [@heads.a.grad, @heads.x, @left]
// CHECK-SAME:  outputs = [@left.grad, @trunk.grad]
// CHECK-COUNT-3: plan.launch
// CHECK-NOT:   plan.launch

// CHECK-LABEL: plan.entry @heads.backward.b
// CHECK-SAME:  outputs = [@right.grad, @trunk.grad]
// CHECK:       plan.read @heads.saved :
// CHECK-NOT:   @heads.backward
func.func @heads(%x: !m {graph.name = "x"}) -> (!m {graph.name = "a"}, !m {graph.name = "b"})
    attributes {graph.entry = "split"} {
  %trunk = graph.read @trunk : !m
  %left = graph.read @left : !m
  %right = graph.read @right : !m
  %shared = graph.matmul %x, %trunk : !m, !m
  %a = graph.matmul %shared, %left : !m, !m
  %b = graph.matmul %shared, %right : !m, !m
  return %a, %b : !m, !m
}

// -----

!v = tensor<4xf32>

graph.buffer @changing : !v
graph.buffer @steady : !v

// Another forward may run before backward, so state that forward changes is saved.
// CHECK:       plan.binding @state.saved saved : tensor<64xi8>
// CHECK-LABEL: plan.entry @state.forward
// CHECK:       %[[OLD:.*]] = plan.read @changing
// CHECK-DAG:   plan.write @state.saved, %[[OLD]]
// CHECK-DAG:   plan.write @changing,
// CHECK-LABEL: plan.entry @state.backward
// CHECK-SAME:  inputs = [@state.output0.grad, @steady]
// CHECK-SAME:  outputs = [@state.input0.grad]
// CHECK-NOT:   @changing
func.func @state(%x: !v {graph.wrt}) -> !v attributes {graph.entry = "split"} {
  %changing = graph.read @changing : !v
  %steady = graph.read @steady : !v
  graph.write @changing, %x : !v
  %half = graph.mul %x, %changing : !v
  %y = graph.mul %half, %steady : !v
  return %y : !v
}

// -----

!v = tensor<4096xf32>

// The mask is drawn again, from the random state that forward found.
// CHECK:       plan.binding @noise.saved saved : tensor<64xi8>
// CHECK-LABEL: plan.entry @noise.backward
// CHECK-NOT:   @random.state
// CHECK:       plan.read @noise.saved : tensor<2xi64>
func.func @noise(%x: !v {graph.wrt}) -> !v attributes {graph.entry = "split"} {
  %mask = graph.random : !v
  %y = graph.mul %x, %mask : !v
  return %y : !v
}

// -----

!v = tensor<4xf32>

graph.parameter @w trainable : !v
graph.parameter @fixed frozen : !v

// Integers, detached values and what only frozen weights reach get no backward.
// CHECK:       plan.binding @inert.saved saved : tensor<0xi8>
// CHECK-LABEL: plan.entry @inert.forward
// CHECK-NOT:   backward
// CHECK-LABEL: plan.entry @mixed.forward
func.func @inert(%n: tensor<i64>) -> (tensor<i64>, !v, !v) attributes {graph.entry = "split"} {
  %w = graph.read @w : !v
  %fixed = graph.read @fixed : !v
  %detached = graph.detach %w : !v
  return %n, %detached, %fixed : tensor<i64>, !v, !v
}

// CHECK-LABEL: plan.entry @mixed.backward
// CHECK-SAME:  inputs = [@mixed.output1.grad]
// CHECK-NOT:   @mixed.backward
func.func @mixed() -> (!v, !v) attributes {graph.entry = "split"} {
  %w = graph.read @w : !v
  %fixed = graph.read @fixed : !v
  return %fixed, %w : !v, !v
}

// -----

!v = tensor<4xf32>

// Four results get four backwards beside the whole, not fourteen. Each also starts from the results
// that it is computed from.
// CHECK-LABEL: plan.entry @many.backward
// CHECK-LABEL: plan.entry @many.backward.output0
// CHECK-LABEL: plan.entry @"many.backward.output0+output1"
// CHECK-LABEL: plan.entry @"many.backward.output0+output1+output2"
// CHECK-LABEL: plan.entry @many.backward.output3
// CHECK-NOT:   func.func
func.func @many(%x: !v {graph.wrt}) -> (!v, !v, !v, !v) attributes {graph.entry = "split"} {
  %first = graph.exp %x : !v
  %second = graph.tanh %first : !v
  %third = graph.exp %second : !v
  %beside = graph.tanh %x : !v
  return %first, %second, %third, %beside : !v, !v, !v, !v
}

// -----

// expected-error @below {{the name 'f.saved' is needed for a saved block}}
graph.parameter @f.saved trainable : tensor<f32>
// expected-error @below {{the name 'f.backward' is needed for an entry}}
graph.buffer @f.backward : tensor<f32>

func.func @f() -> tensor<f32> attributes {graph.entry = "split"} {
  %w = graph.read @f.saved : tensor<f32>
  return %w : tensor<f32>
}
