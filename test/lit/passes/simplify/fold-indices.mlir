// RUN: berth-opt %s --split-input-file --guard-indices --fold-indices --simplify | FileCheck %s

// CHECK-LABEL: func.func @positions_need_no_check
// CHECK-NOT:   graph.check_index
// CHECK:       graph.embedding
func.func @positions_need_no_check(%table: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %positions = graph.iota : tensor<8xi64>
  %y = graph.embedding %table, %positions : tensor<8x4xf32>, tensor<8xi64>
  return %y : tensor<8x4xf32>
}

// -----

// CHECK-LABEL: func.func @one_position_too_many
// CHECK:       graph.check_index %{{.*}} from 0 to 8
// CHECK:       graph.gather
func.func @one_position_too_many(%x: tensor<8xf32>) -> tensor<9xf32> {
  %positions = graph.iota : tensor<9xi64>
  %y = graph.gather %x, %positions axis 0 : tensor<8xf32>, tensor<9xi64>
  return %y : tensor<9xf32>
}

// -----

// CHECK-LABEL: func.func @clamped_input
// CHECK-NOT:   graph.check_index
// CHECK:       graph.gather
func.func @clamped_input(%x: tensor<8xf32>, %i: tensor<3xi64>) -> tensor<3xf32> {
  %zero = graph.constant dense<0> : tensor<i64>
  %last = graph.constant dense<7> : tensor<i64>
  %above = graph.maximum %i, %zero : tensor<3xi64>, tensor<i64>
  %inside = graph.minimum %above, %last : tensor<3xi64>, tensor<i64>
  %y = graph.gather %x, %inside axis 0 : tensor<8xf32>, tensor<3xi64>
  return %y : tensor<3xf32>
}

// -----

// The first check implies the one of the wrapped indices, and its own repetition.
// CHECK-LABEL: func.func @wrapped_input
// CHECK:       graph.check_index %arg1 from -8 to 8
// CHECK-NOT:   graph.check_index
func.func @wrapped_input(%x: tensor<8xf32>, %i: tensor<3xi64>) -> tensor<3xf32> {
  %zero = graph.constant dense<0> : tensor<i64>
  %size = graph.constant dense<8> : tensor<i64>
  graph.check_index %i from -8 to 8 : tensor<3xi64>
  graph.check_index %i from -8 to 8 : tensor<3xi64>
  %negative = graph.compare lt %i, %zero : tensor<3xi64>, tensor<i64>
  %shifted = graph.add %i, %size : tensor<3xi64>, tensor<i64>
  %wrapped = graph.select %negative, %shifted, %i : tensor<3xi1>, tensor<3xi64>, tensor<3xi64>
  %y = graph.gather %x, %wrapped axis 0 : tensor<8xf32>, tensor<3xi64>
  return %y : tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @a_wider_check_implies_nothing
// CHECK:       graph.check_index %arg1 from 0 to 9
// CHECK:       graph.check_index %arg1 from 0 to 8
func.func @a_wider_check_implies_nothing(%x: tensor<8xf32>, %i: tensor<3xi64>) -> tensor<3xf32> {
  graph.check_index %i from 0 to 9 : tensor<3xi64>
  %y = graph.gather %x, %i axis 0 : tensor<8xf32>, tensor<3xi64>
  return %y : tensor<3xf32>
}

// -----

// CHECK-LABEL: func.func @evenly_spaced_lookup
// CHECK-NEXT:  graph.slice %arg0 axis 0 from 1 to 8 step 3
// CHECK-NEXT:  return
func.func @evenly_spaced_lookup(%x: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %i = graph.constant dense<[[1], [4], [7]]> : tensor<3x1xi64>
  %y = graph.gather %x, %i axis 0 : tensor<8x4xf32>, tensor<3x1xi64>
  return %y : tensor<3x4xf32>
}

// -----

// CHECK-LABEL: func.func @uneven_lookup
// CHECK-NOT:   graph.check_index
// CHECK:       graph.gather
func.func @uneven_lookup(%x: tensor<8x4xf32>) -> tensor<3x4xf32> {
  %i = graph.constant dense<[[1], [4], [6]]> : tensor<3x1xi64>
  %y = graph.gather %x, %i axis 0 : tensor<8x4xf32>, tensor<3x1xi64>
  return %y : tensor<3x4xf32>
}

// -----

// CHECK-LABEL: func.func @known_sums
// CHECK-DAG:   %[[TRIANGULAR:.*]] = graph.constant dense<[0, 1, 3, 6]>
// CHECK-DAG:   %[[LARGEST:.*]] = graph.constant dense<[5, 2, 9]>
// CHECK-DAG:   %[[ONE:.*]] = graph.constant dense<1>
// CHECK-DAG:   %[[IOTA:.*]] = graph.iota
// CHECK:       %[[COUNTS:.*]] = graph.add %[[ONE]], %[[IOTA]]
// CHECK:       %[[SUMS:.*]] = graph.cumsum %arg0
// CHECK:       return %[[COUNTS]], %[[TRIANGULAR]], %[[LARGEST]], %[[SUMS]]
func.func @known_sums(%input: tensor<4xi64>)
    -> (tensor<4xi64>, tensor<4xi64>, tensor<3xi64>, tensor<4xi64>) {
  %ones = graph.constant dense<1> : tensor<4xi64>
  %counts = graph.cumsum %ones axis 0 : tensor<4xi64>
  %positions = graph.iota : tensor<4xi64>
  %triangular = graph.cumsum %positions axis 0 : tensor<4xi64>
  %table = graph.constant dense<[[5, -1, 3], [4, 2, 9]]> : tensor<2x3xi64>
  %largest = graph.max %table over [0] : tensor<2x3xi64>
  %sums = graph.cumsum %input axis 0 : tensor<4xi64>
  return %counts, %triangular, %largest, %sums
      : tensor<4xi64>, tensor<4xi64>, tensor<3xi64>, tensor<4xi64>
}
