// RUN: berth-opt %s --split-input-file --verify-diagnostics

// Ops whose operands do not fit. round-trip.mlir has the good twin of each.

func.func @dynamic_shape(%x: tensor<?xf32>) {
  // expected-error @below {{expected a tensor with a static shape, not 'tensor<?xf32>'}}
  %y = graph.add %x, %x : tensor<?xf32>
  return
}

// -----

func.func @too_large(%x: tensor<4294967296x4294967296xf32>) {
  // expected-error @below {{is too large: a tensor may have 2^40 elements}}
  %y = graph.add %x, %x : tensor<4294967296x4294967296xf32>
  return
}

// -----

func.func @broadcast_too_large(%x: tensor<4294967296x1xf32>, %y: tensor<4294967296xf32>) {
  // expected-error @below {{is too large}}
  %z = graph.add %x, %y : tensor<4294967296x1xf32>, tensor<4294967296xf32>
  return
}

// -----

func.func @unsupported_element(%x: tensor<4xf80>) {
  // expected-error @below {{f32 or f64, but got 'tensor<4xf80>'}}
  %y = graph.exp %x : tensor<4xf80>
  return
}

// -----

func.func @mixed_elements(%x: tensor<4xf32>, %y: tensor<4xi64>) {
  // expected-error @below {{element types differ: 'tensor<4xf32>' and 'tensor<4xi64>'; convert with graph.cast}}
  %z = graph.add %x, %y : tensor<4xf32>, tensor<4xi64>
  return
}

// -----

func.func @no_broadcast(%x: tensor<8x4xf32>, %y: tensor<8xf32>) {
  // expected-error @below {{shapes do not broadcast: 'tensor<8x4xf32>', 'tensor<8xf32>'}}
  %z = graph.add %x, %y : tensor<8x4xf32>, tensor<8xf32>
  return
}

// -----

func.func @no_such_axis(%x: tensor<8x4xf32>) {
  // expected-error @below {{'tensor<8x4xf32>' has no axis 2}}
  %y = graph.softmax %x axis 2 : tensor<8x4xf32>
  return
}

// -----

func.func @negative_axis(%x: tensor<8x4xf32>) {
  // expected-error @below {{has no axis -1}}
  %y = graph.sum %x over [-1] : tensor<8x4xf32>
  return
}

// -----

func.func @axes_out_of_order(%x: tensor<8x4xf32>) {
  // expected-error @below {{axes must ascend, but 0 follows 1}}
  %y = graph.sum %x over [1, 0] : tensor<8x4xf32>
  return
}

// -----

func.func @iota_matrix() {
  // expected-error @below {{gives a vector, not 'tensor<2x2xi64>'}}
  %y = graph.iota : tensor<2x2xi64>
  return
}

// -----

func.func @reshape_loses_elements(%x: tensor<8x4xf32>) {
  // expected-error @below {{cannot make the 32 elements of 'tensor<8x4xf32>' into the 30 of 'tensor<30xf32>'}}
  %y = graph.reshape %x : tensor<8x4xf32> to tensor<30xf32>
  return
}

// -----

func.func @broadcast_shrinks(%x: tensor<8x4xf32>) {
  // expected-error @below {{cannot broadcast 'tensor<8x4xf32>' to 'tensor<1x4xf32>'}}
  %y = graph.broadcast %x : tensor<8x4xf32> to tensor<1x4xf32>
  return
}

// -----

func.func @transpose_repeats_an_axis(%x: tensor<8x4xf32>) {
  // expected-error @below {{[0, 0] is not an order of the axes of 'tensor<8x4xf32>'}}
  %y = graph.transpose %x [0, 0] : tensor<8x4xf32>
  return
}

// -----

func.func @transpose_omits_an_axis(%x: tensor<8x4xf32>) {
  // expected-error @below {{[0] is not an order of the axes}}
  %y = graph.transpose %x [0] : tensor<8x4xf32>
  return
}

// -----

func.func @slice_past_the_end(%x: tensor<8x4xf32>) {
  // expected-error @below {{cannot slice from 2 to 5 along axis 1, of size 4}}
  %y = graph.slice %x axis 1 from 2 to 5 : tensor<8x4xf32>
  return
}

// -----

func.func @slice_without_a_step(%x: tensor<8x4xf32>) {
  // expected-error @below {{the step must be from 1 to 2^40, not 0}}
  %y = graph.slice %x axis 1 from 0 to 4 step 0 : tensor<8x4xf32>
  return
}

// -----

func.func @negative_padding(%x: tensor<8x4xf32>) {
  // expected-error @below {{padding must be from 0 to 2^40, not -1}}
  %y = graph.pad %x axis 1 before -1 after 0 : tensor<8x4xf32>
  return
}

// -----

func.func @concat_nothing() {
  // expected-error @below {{failed to infer returned types}}
  // expected-error @below {{nothing to concatenate}}
  %y = "graph.concat"() <{axis = 0}> : () -> tensor<0xf32>
  return
}

// -----

func.func @concat_ragged(%x: tensor<8x4xf32>, %y: tensor<8x5xf32>) {
  // expected-error @below {{cannot join 'tensor<8x4xf32>' and 'tensor<8x5xf32>' along axis 0: other axes differ}}
  %z = graph.concat %x, %y axis 0 : tensor<8x4xf32>, tensor<8x5xf32>
  return
}

// -----

func.func @gather_rank(%x: tensor<8x4xf32>, %at: tensor<4xi64>) {
  // expected-error @below {{indices 'tensor<4xi64>' must have the rank of 'tensor<8x4xf32>'}}
  %y = graph.gather %x, %at axis 0 : tensor<8x4xf32>, tensor<4xi64>
  return
}

// -----

func.func @scatter_updates(%x: tensor<8x4xf32>, %at: tensor<3x1xi64>, %u: tensor<3x5xf32>) {
  // expected-error @below {{updates 'tensor<3x5xf32>' and base 'tensor<8x4xf32>' may differ only on axis 0}}
  %y = graph.scatter_add %x, %at, %u axis 0 : tensor<8x4xf32>, tensor<3x1xi64>, tensor<3x5xf32>
  return
}

// -----

func.func @scatter_indices(%x: tensor<8x4xf32>, %at: tensor<2x1xi64>, %u: tensor<3x4xf32>) {
  // expected-error @below {{indices 'tensor<2x1xi64>' must have the rank of updates 'tensor<3x4xf32>', and broadcast to them}}
  %y = graph.scatter_add %x, %at, %u axis 0 : tensor<8x4xf32>, tensor<2x1xi64>, tensor<3x4xf32>
  return
}
