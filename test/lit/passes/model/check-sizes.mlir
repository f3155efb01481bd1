// RUN: berth-opt %s --split-input-file --check-model --verify-diagnostics

!mask = !bounded.tensor<n[8] x i1>
func.func @an_argument_or_a_count_gives_a_size(%mask: !mask) -> tensor<i64>
    attributes {graph.entry = "evaluate"} {
  %chosen = graph.nonzero %mask : !mask to !bounded.tensor<count[0, 8] x i64>
  %size = graph.size n[8] - count[0, 8]
  return %size : tensor<i64>
}

// -----

func.func @a_size_that_nothing_gives() -> tensor<i64> attributes {graph.entry = "evaluate"} {
  // expected-error @below {{the size 'n' has no value here}}
  %size = graph.size n[8]
  return %size : tensor<i64>
}

// -----

func.func @a_count_before_it_is_computed(%mask: tensor<8xi1>) -> tensor<i64>
    attributes {graph.entry = "evaluate"} {
  // expected-error @below {{the size 'count' has no value here}}
  %size = graph.size count[0, 8]
  %chosen = graph.nonzero %mask : tensor<8xi1> to !bounded.tensor<count[0, 8] x i64>
  return %size : tensor<i64>
}

// -----

// expected-error @below {{the size n[9] is n[8] elsewhere}}
func.func @two_ranges(%x: !bounded.tensor<n[8] x n[9] x f32>) attributes {graph.entry = "evaluate"} {
  return
}

// -----

// expected-error @below {{only the compiler may make headroom(n[8], 4)}}
func.func @a_headroom(%x: !bounded.tensor<headroom(n[8], 4) x f32>)
    attributes {graph.entry = "evaluate"} {
  return
}

// -----

// expected-error @below {{only the compiler may make piece(n[8], 2, 0)}}
func.func @a_piece(%x: !bounded.tensor<piece(n[8], 2, 0) x f32>)
    attributes {graph.entry = "evaluate"} {
  return
}

// -----

!chosen = !bounded.tensor<count[0, 8] x i64>
func.func @a_count_in_a_result(%mask: tensor<8xi1>) -> !chosen attributes {graph.entry = "evaluate"} {
  %chosen = graph.nonzero %mask : tensor<8xi1> to !chosen
  // expected-error @below {{a result cannot have the size 'count'}}
  return %chosen : !chosen
}
