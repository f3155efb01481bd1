// RUN: berth-opt %s --split-input-file --check-model --verify-diagnostics

// A model that uses all that the cases below misuse.
graph.parameter @w trainable : tensor<4xf32> {aliases = ["head.w"]}
graph.buffer @mean : tensor<4xf32>
func.func @train(%x: tensor<4xf32> {graph.name = "x"}, %flags: tensor<1x1x1x1x1x1x1x1xi1>)
    -> (tensor<f32>, tensor<4xf32> {graph.name = "y"}) {
  graph.write @mean, %x : tensor<4xf32>
  %loss = graph.sum %x over [0] : tensor<4xf32>
  return %loss, %x : tensor<f32>, tensor<4xf32>
}
// Another entry may write the same buffer, reuse a name, and return no loss if it does not train.
func.func @evaluate(%x: tensor<4xf32> {graph.name = "x"}) -> tensor<4xf32>
    attributes {graph.entry = "evaluate"} {
  graph.write @mean, %x : tensor<4xf32>
  return %x : tensor<4xf32>
}

// -----

// expected-error @below {{the model has no entry}}
module {
  graph.parameter @w trainable : tensor<4xf32>
}

// -----

// expected-error @below {{only parameters, buffers and functions may stand at the top level, not plan.binding}}
plan.binding @w frozen : tensor<4xf32>
// expected-error @below {{entry @no_body needs a body of one block}}
func.func private @no_body() -> tensor<f32>

// -----

// Every fault is reported, not only the first.

graph.parameter @w trainable : tensor<f32> {aliases = ["tied"]}
// expected-error @below {{the alias 'tied' already names something else}}
graph.parameter @same_alias trainable : tensor<f32> {aliases = ["tied"]}
// expected-error @below {{the alias 'w' already names something else}}
graph.parameter @alias_of_a_symbol trainable : tensor<f32> {aliases = ["w"]}
// expected-error @below {{only the compiler may give a buffer a role}}
graph.buffer @step : tensor<f32> {role = "optimizer"}
graph.buffer @mean : tensor<f32>

func.func @writes_a_parameter(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{@w is a parameter: only the optimizer writes it}}
  graph.write @w, %x : tensor<f32>
  return %x : tensor<f32>
}

func.func @writes_a_buffer_twice(%x: tensor<f32>) -> tensor<f32> {
  graph.write @mean, %x : tensor<f32>
  // expected-error @below {{@mean is written twice in one entry}}
  graph.write @mean, %x : tensor<f32>
  return %x : tensor<f32>
}

func.func @internal_op(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{graph.save may not appear in a model}}
  %y = graph.save %x : tensor<f32>
  return %y : tensor<f32>
}

func.func @op_of_another_dialect(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @below {{arith.addf may not appear in a model}}
  %y = arith.addf %x, %x : tensor<f32>
  return %y : tensor<f32>
}

// expected-error @below {{has more than 8 axes}}
func.func @nine_axes(%x: tensor<f32>, %y: tensor<1x1x1x1x1x1x1x1x1xf32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// expected-error @below {{static}}
func.func @unknown_size(%x: tensor<f32>, %y: tensor<?xf32>) -> tensor<f32> {
  return %x : tensor<f32>
}

// expected-error @below {{i16}}
func.func @unsupported_elements(%x: tensor<f32>, %y: tensor<4xi16>) -> tensor<f32> {
  return %x : tensor<f32>
}

// expected-error @below {{entry @input_named_as_the_loss has two tensors named 'loss'}}
func.func @input_named_as_the_loss(%x: tensor<f32> {graph.name = "loss"}) -> tensor<f32> {
  return %x : tensor<f32>
}

func.func @loss_is_a_vector(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @below {{entry @loss_is_a_vector trains, so it must first return a scalar loss}}
  return %x : tensor<4xf32>
}

func.func @loss_is_an_integer(%x: tensor<i64>) -> tensor<i64> {
  // expected-error @below {{must first return a scalar loss}}
  return %x : tensor<i64>
}

func.func @loss_is_missing() {
  // expected-error @below {{must first return a scalar loss}}
  return
}

// -----

// expected-error @below {{graph.parameter has no attribute 'grop', only}}
graph.parameter @q trainable : tensor<1x1x8x4xf32> {grop = 1}
// expected-error @below {{func.func has no attribute 'other.name'}}
func.func @train(%x: tensor<f32> {other.name = "x"}) -> tensor<f32> {
  %q = graph.read @q : tensor<1x1x8x4xf32>
  // expected-error @below {{graph.attention has no attribute 'is_causal', only causal}}
  %y = graph.attention %q, %q, %q {is_causal = true}
      : tensor<1x1x8x4xf32>, tensor<1x1x8x4xf32>, tensor<1x1x8x4xf32>
  return %x : tensor<f32>
}
