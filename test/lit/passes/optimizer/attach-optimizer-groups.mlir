// RUN: berth-opt %s --split-input-file --verify-diagnostics --differentiate \
// RUN:   --attach-optimizer=optimizer=momentum | FileCheck %s --implicit-check-not=graph.write

!s = tensor<f32>
graph.parameter @a trainable : !s
graph.parameter @b trainable : !s
graph.parameter @c trainable : !s {group = 1}

// CHECK-LABEL: func.func @each_group_counts_a_step_once
// CHECK-DAG:   graph.write @optimizer.0.step,
// CHECK-DAG:   graph.write @optimizer.1.step,
// CHECK-DAG:   graph.write @a,
// CHECK-DAG:   graph.write @b,
// CHECK-DAG:   graph.write @c,
// CHECK-DAG:   graph.write @a.momentum_buffer,
// CHECK-DAG:   graph.write @b.momentum_buffer,
// CHECK-DAG:   graph.write @c.momentum_buffer,
func.func @each_group_counts_a_step_once() -> !s {
  %a = graph.read @a : !s
  %b = graph.read @b : !s
  %c = graph.read @c : !s
  %sum = graph.add %a, %b : !s
  %loss = graph.add %sum, %c : !s
  return %loss : !s
}

// CHECK-LABEL: func.func @second_entry_shares_the_state
// CHECK:       graph.write @optimizer.1.step,
// CHECK:       graph.write @c.momentum_buffer,
// CHECK:       graph.write @c,
func.func @second_entry_shares_the_state() -> !s {
  %c = graph.read @c : !s
  return %c : !s
}

// -----

graph.parameter @w trainable : tensor<f32>
// expected-error @below {{the name "w.momentum_buffer" is reserved for Berth's own state}}
graph.buffer @w.momentum_buffer : tensor<f32>
func.func @name_is_taken() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  return %w : tensor<f32>
}

// -----

// The error must not depend on the two tensors having one type.
graph.parameter @w trainable : tensor<f32>
// expected-error @below {{the name "optimizer.0.lr" is reserved for Berth's own state}}
graph.parameter @optimizer.0.lr frozen : tensor<3xi64>
func.func @name_is_taken_by_another_type() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  return %w : tensor<f32>
}

// -----

// A checkpoint would hold two tensors of this name.
graph.parameter @w trainable : tensor<f32>
// expected-error @below {{the name "w.momentum_buffer" is reserved for Berth's own state}}
graph.parameter @tied frozen : tensor<f32> {aliases = ["w.momentum_buffer"]}
func.func @name_is_taken_by_an_alias() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  return %w : tensor<f32>
}
