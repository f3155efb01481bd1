// RUN: berth-opt %s --split-input-file --bind-entries --verify-diagnostics | FileCheck %s

!v = tensor<2xf32>

// CHECK:      plan.binding @w trainable : tensor<2xf32> = #graph.normal<{{.*}}> {aliases = ["tied"], group = 0 : i64}
// CHECK-NEXT: plan.binding @fixed frozen :
// CHECK-NEXT: plan.binding @mean buffer :
// CHECK-NEXT: plan.binding @w.exp_avg optimizer : tensor<2xf32> {owner = "w", slot = "exp_avg"}
graph.parameter @w trainable : !v = #graph.normal<0.02> {aliases = ["tied"]}
graph.parameter @fixed frozen : !v
graph.buffer @mean : !v
graph.buffer @w.exp_avg : !v {owner = "w", role = "optimizer", slot = "exp_avg"}

// CHECK-NEXT: plan.binding @train.x input : tensor<2xf32> {slot = "x"}
// CHECK-NEXT: plan.binding @train.input1 input : tensor<f32>
// CHECK-NEXT: plan.binding @train.loss output : tensor<f32>
// CHECK-NEXT: plan.binding @train.output1 output : tensor<2xf32>

// An output is written as soon as it exists, so that what it is made from can die.
// CHECK-LABEL: plan.entry @train
// CHECK-SAME:  train attributes {inputs = [@train.x, @train.input1]
// CHECK-SAME:  outputs = [@train.loss, @train.output1]
// CHECK:       %[[X:.*]] = plan.read @train.x
// CHECK:       %[[Y:.*]] = graph.exp %[[X]]
// CHECK-NEXT:  %[[COPY:.*]] = graph.copy %[[Y]]
// CHECK-NEXT:  plan.write @train.output1, %[[COPY]]
// CHECK-NEXT:  plan.boundary
// CHECK-NEXT:  return{{$}}
func.func @train(%x: !v {graph.name = "x"}, %loss: tensor<f32>) -> (tensor<f32>, !v) {
  %y = graph.exp %x : !v
  graph.backward of []
  return %loss, %y : tensor<f32>, !v
}

// A step that stops at the check must leave the model's buffers as they were.
// CHECK-LABEL: plan.entry @model_buffer_is_written_after_every_check
// CHECK-SAME:  evaluate attributes
// CHECK:       graph.check_index
// CHECK-NEXT:  graph.copy
// CHECK-NEXT:  plan.write @mean,
func.func @model_buffer_is_written_after_every_check(%x: !v, %at: tensor<2xi64>)
    attributes {graph.entry = "evaluate"} {
  graph.write @mean, %x : !v
  graph.check_index %at from 0 to 2 : tensor<2xi64>
  return
}

// CHECK-LABEL: plan.entry @optimizer_state_is_written_where_it_stands
// CHECK:       plan.write @w.exp_avg,
// CHECK-NEXT:  graph.exp
func.func @optimizer_state_is_written_where_it_stands(%x: !v) {
  graph.write @w.exp_avg, %x : !v
  %y = graph.exp %x : !v
  return
}

// CHECK-LABEL: plan.entry @empty_output_is_not_written
// CHECK-NOT:   plan.write
// CHECK:       return
func.func @empty_output_is_not_written(%x: tensor<0xf32>) -> tensor<0xf32> {
  return %x : tensor<0xf32>
}

// -----

// The name constant.0 is taken, so the constant steps aside.
// CHECK:      plan.binding @constant.0 buffer
// CHECK-NEXT: plan.binding @constant.0_ constant : tensor<2xi64> = dense<[1, 2]>
// CHECK-NEXT: plan.entry @varied_constant_is_bound
// CHECK-NEXT: plan.read @constant.0_
graph.buffer @constant.0 : tensor<f32>
func.func @varied_constant_is_bound() {
  %c = graph.constant dense<[1, 2]> : tensor<2xi64>
  return
}

// CHECK-LABEL: plan.entry @equal_constant_shares_the_binding
// CHECK-NEXT:  plan.read @constant.0_
func.func @equal_constant_shares_the_binding() {
  %c = graph.constant dense<[1, 2]> : tensor<2xi64>
  return
}

// CHECK-LABEL: plan.entry @repeated_constant_takes_no_memory
// CHECK-NEXT:  graph.constant dense<1>
func.func @repeated_constant_takes_no_memory() {
  %c = graph.constant dense<1> : tensor<2xi64>
  return
}

// -----

// expected-error @below {{the name 'train.loss' is needed for an output}}
graph.buffer @train.loss : tensor<f32>
// expected-error @below {{the name 'train.input0' is needed for an input}}
graph.parameter @w frozen : tensor<f32> {aliases = ["train.input0"]}
func.func @train(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}
