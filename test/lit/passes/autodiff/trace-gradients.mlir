// RUN: berth-opt %s --split-input-file --verify-diagnostics --trace-gradients | FileCheck %s

graph.parameter @decays trainable : tensor<f32>
graph.parameter @detached trainable : tensor<f32>
graph.parameter @handed trainable : tensor<f32>

// A derivative that is zero still reaches its operand, and one of the model's own its target.
// CHECK-LABEL: func.func @train
// CHECK-SAME:  plan.reaches = [@decays, @handed]
func.func @train() -> tensor<f32> {
  %decays = graph.read @decays : tensor<f32>
  %detached = graph.read @detached : tensor<f32>
  %handed = graph.read @handed : tensor<f32>
  %zero = graph.constant dense<0.0> : tensor<f32>
  %nothing = graph.mul %decays, %zero : tensor<f32>
  %y = graph.intercept %detached : tensor<f32>
  %loss = graph.add %nothing, %y : tensor<f32>
  %dy = graph.cotangent %y : tensor<f32>
  graph.backpropagate %dy to %handed : tensor<f32>
  return %loss : tensor<f32>
}

// Evaluation has no backward.
// CHECK-LABEL: func.func @evaluate
// CHECK-NOT:   graph.{{intercept|cotangent|backpropagate}}
// CHECK:       return
func.func @evaluate() -> tensor<f32> attributes {graph.entry = "evaluate"} {
  %x = graph.read @handed : tensor<f32>
  %y = graph.intercept %x : tensor<f32>
  %dy = graph.cotangent %y : tensor<f32>
  graph.backpropagate %dy to %x : tensor<f32>
  return %y : tensor<f32>
}

// -----

graph.parameter @w trainable : tensor<f32>

// expected-error @below {{@cut trains nothing: no gradient flows from its loss}}
func.func @cut() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  %loss = graph.detach %w : tensor<f32>
  return %loss : tensor<f32>
}

// expected-error @below {{@bare trains nothing: it reads no trainable parameter}}
func.func @bare(%x: tensor<f32>) -> tensor<f32> {
  return %x : tensor<f32>
}

func.func @unread() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  // expected-error @below {{a gradient must pass a function that gives no derivative}}
  %y = graph.intercept %w : tensor<f32>
  return %y : tensor<f32>
}

func.func @second() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  %y = graph.intercept %w : tensor<f32>
  %dy = graph.cotangent %y : tensor<f32>
  // expected-error @below {{there are no second derivatives}}
  graph.backpropagate %w to %dy : tensor<f32>
  return %y : tensor<f32>
}

// -----

graph.parameter @codes frozen : tensor<2x64xi8>
graph.parameter @scales trainable : tensor<2x1xf32>

func.func @train() -> tensor<f32> {
  %codes = graph.read @codes : tensor<2x64xi8>
  %scales = graph.read @scales : tensor<2x1xf32>
  // expected-error @below {{a gradient must pass graph.dequantize, which has no derivative}}
  %w = graph.dequantize int8 %codes, %scales : tensor<2x64xi8>, tensor<2x1xf32>
  %loss = graph.sum %w over [0, 1] : tensor<2x64xf32>
  return %loss : tensor<f32>
}
