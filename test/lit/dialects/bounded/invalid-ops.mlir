// RUN: berth-opt %s --split-input-file --verify-diagnostics=only-expected

// Most of these ops would fit their operands at the bounds, but not at every size.

func.func @f(%x: !bounded.tensor<n[8] x f32>, %y: tensor<8xf32>) {
  // expected-error @below {{shapes do not broadcast}}
  %0 = graph.add %x, %y : !bounded.tensor<n[8] x f32>, tensor<8xf32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>, %y: !bounded.tensor<m[8] x f32>) {
  // expected-error @below {{shapes do not broadcast}}
  %0 = graph.add %x, %y : !bounded.tensor<n[8] x f32>, !bounded.tensor<m[8] x f32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{cannot broadcast}}
  %0 = graph.broadcast %x : !bounded.tensor<n[8] x f32> to tensor<8xf32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{elements}}
  %0 = graph.reshape %x : !bounded.tensor<n[8] x f32> to tensor<2x4xf32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{cannot change the shape}}
  %0 = graph.cast %x : !bounded.tensor<n[8] x f32> to tensor<8xi64>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{cannot slice from 0 to 2 along axis 0, of size n, in every call}}
  %0 = graph.slice %x axis 0 from 0 to 2 : !bounded.tensor<n[8] x f32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{cannot slice from 2 to n along axis 0}}
  %0 = graph.slice %x axis 0 from 2 to n[8] : !bounded.tensor<n[8] x f32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x f32>) {
  // expected-error @below {{padding must be from 0 to 2^40, not -n + 4}}
  %0 = graph.pad %x axis 0 before 0 after 4 - n[8] : !bounded.tensor<n[8] x f32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[0, 8] x f32>) {
  // expected-error @below {{cannot pad between the positions of an axis that may be empty}}
  %0 = graph.pad %x axis 0 before 0 after 0 between 1 : !bounded.tensor<n[0, 8] x f32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<4 x n[8] x f32>, %w: tensor<8x2xf32>) {
  // expected-error @below {{n columns against 8 rows}}
  %0 = graph.matmul %x, %w : !bounded.tensor<4 x n[8] x f32>, tensor<8x2xf32>
  return
}

// -----

!q = !bounded.tensor<1 x 1 x 4 x n[8] x f32>
func.func @f(%x: !q) {
  // expected-error @below {{the count of features varies}}
  %0 = graph.attention %x, %x, %x : !q, !q, !q
  return
}

// -----

func.func @f(%x: !bounded.tensor<1 x 1 x n[8] x f32>, %w: tensor<1x1x3xf32>) {
  // expected-error @below {{window}}
  %0 = graph.convolution %x, %w : !bounded.tensor<1 x 1 x n[8] x f32>, tensor<1x1x3xf32>
  return
}

// -----

func.func @f(%x: !bounded.tensor<n[8] x 4 x f32>, %i: tensor<2xi64>) {
  // expected-error @below {{padding row 1 is not in}}
  %0 = graph.embedding %x, %i padding 1 : !bounded.tensor<n[8] x 4 x f32>, tensor<2xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{needs one repeated value}}
  %0 = graph.constant dense<[1.0, 2.0]> : !bounded.tensor<n[2] x f32>
  return
}

// -----

func.func @f(%x: tensor<8xi1>) {
  // expected-error @below {{gives a vector}}
  %0 = graph.nonzero %x : tensor<8xi1> to !bounded.tensor<n[0, 8] x 1 x i64>
  return
}

// -----

!big = !bounded.tensor<a[2097152] x b[1048576] x f32>
func.func @f(%x: !big) {
  // expected-error @below {{is too large: a tensor may have 2^40 elements}}
  %0 = graph.add %x, %x : !big
  return
}

// -----

#sum = #bounded.size<a[2] + b[2] + c[2] + d[2] + e[2]>
!wide = !bounded.tensor<#sum x #sum x #sum x #sum x f32>
func.func @f(%x: !wide) {
  // expected-error @below {{have too many terms together}}
  %0 = graph.add %x, %x : !wide
  return
}

// -----

func.func @f(%x: tensor<?xf32>) {
  // expected-error @below {{give a size that varies a name and a bound}}
  %0 = graph.add %x, %x : tensor<?xf32>
  return
}

// -----

// expected-error @below {{outlasts a call, so its sizes cannot vary}}
graph.parameter @w trainable : !bounded.tensor<n[8] x f32>
