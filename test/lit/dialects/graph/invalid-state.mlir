// RUN: berth-opt %s --split-input-file --verify-diagnostics

// Declarations, their uses and the dialect's attributes. round-trip.mlir has the good twins.

// expected-error @below {{is trainable, but 'tensor<4xi64>' has no gradient}}
graph.parameter @w trainable : tensor<4xi64>

// -----

// expected-error @below {{has a random initializer, but 'tensor<4xi64>' is not of floats}}
graph.buffer @b : tensor<4xi64> = #graph.normal<1.0>

// -----

// expected-error @below {{needs #graph.normal, #graph.uniform or dense<...> as its initializer}}
graph.buffer @b : tensor<4xf32> = "zeros"

// -----

// expected-error @below {{a standard deviation must be finite and not negative}}
graph.buffer @b : tensor<4xf32> = #graph.normal<-1.0>

// -----

// expected-error @below {{a uniform range must be finite, with its low end first}}
graph.buffer @b : tensor<4xf32> = #graph.uniform<1.0, 0.0>

// -----

func.func @read_undeclared() {
  // expected-error @below {{finds no parameter or buffer named @w}}
  %w = graph.read @w : tensor<4xf32>
  return
}

// -----

graph.parameter @head.weight frozen : tensor<4xf32>
func.func @read_misspelt() {
  // expected-error @below {{named @head.wieght; did you mean @head.weight?}}
  %w = graph.read @head.wieght : tensor<4xf32>
  return
}

// -----

func.func @write_undeclared(%x: tensor<8x4xf32>) {
  // expected-error @below {{finds no buffer named @b}}
  graph.write @b, %x : tensor<8x4xf32>
  return
}

// -----

// expected-note @below {{it is declared as 'tensor<4xf32>'}}
graph.parameter @w frozen : tensor<4xf32>
func.func @read_as_another_type() {
  // expected-error @below {{uses @w as 'tensor<5xf32>'}}
  %w = graph.read @w : tensor<5xf32>
  return
}

// -----

// expected-note @below {{it is declared as 'tensor<4xf32>'}}
graph.buffer @b : tensor<4xf32>
func.func @write_another_type(%x: tensor<8x4xf32>) {
  // expected-error @below {{uses @b as 'tensor<8x4xf32>'}}
  graph.write @b, %x : tensor<8x4xf32>
  return
}

// -----

module attributes {graph.version = 1} {}

// -----

// expected-error @below {{but this Berth reads versions 1 to 1}}
module attributes {graph.version = 2} {}

// -----

// expected-error @below {{graph.entry must be "train", "evaluate" or "split", not "infer"}}
func.func private @f() attributes {graph.entry = "infer"}

// -----

// expected-error @below {{unknown attribute "graph.kind" on}}
func.func private @f() attributes {graph.kind = "train"}

// -----

// expected-error @below {{unknown attribute "graph.nam" on an argument}}
func.func private @f(tensor<4xf32> {graph.nam = "x"})

// -----

// expected-error @below {{unknown attribute "graph.wrt" on a result}}
func.func private @f() -> (tensor<4xf32> {graph.wrt})

// -----

// expected-error @below {{graph.name must be a string that is not empty}}
func.func private @f(tensor<4xf32> {graph.name = ""})

// -----

// expected-error @below {{argument 0 is graph.wrt, but 'tensor<4xi64>' has no gradient}}
func.func private @f(tensor<4xi64> {graph.wrt})
