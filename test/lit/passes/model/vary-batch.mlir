// RUN: berth-opt %s --split-input-file --vary-batch --verify-diagnostics | FileCheck %s

// A sum over 8 samples that is divided by 8 is a mean, so the divisor follows the size.
// CHECK-LABEL: func.func @count_follows
// CHECK-SAME:  !bounded.tensor<batch_of_8[8] x f32>
// CHECK:       graph.size batch_of_8[8]
func.func @count_follows(%x: tensor<8xf32>) -> tensor<f32> {
  %sum = graph.sum %x over [0] : tensor<8xf32>
  %eight = graph.constant dense<8.0> : tensor<f32>
  %mean = graph.div %sum, %eight : tensor<f32>
  return %mean : tensor<f32>
}

// -----

// The same number, where it only scales each sample.
// CHECK-LABEL: func.func @scale_stays
// CHECK-NOT:   graph.size
// CHECK:       return
func.func @scale_stays(%x: tensor<8xf32>) -> tensor<f32> {
  %eight = graph.constant dense<8.0> : tensor<f32>
  %scaled = graph.div %x, %eight : tensor<8xf32>, tensor<f32>
  %mean = graph.mean %scaled over [0] : tensor<8xf32>
  return %mean : tensor<f32>
}

// -----

func.func @unbiased(%x: tensor<8xf32>) -> tensor<f32> {
  %variance = graph.variance %x over [0] : tensor<8xf32>
  %factor = graph.constant dense<1.142857> : tensor<f32>
  // expected-error @below {{a number here may stand for its size}}
  // expected-note @below {{give whole batches}}
  %unbiased = graph.mul %variance, %factor : tensor<f32>
  return %unbiased : tensor<f32>
}

// -----

// The same, where no result depends on it, as with BatchNorm's running statistics.
// CHECK-LABEL: func.func @unbiased_aside
// CHECK-SAME:  batch_of_8[8]
graph.buffer @running : tensor<f32>
func.func @unbiased_aside(%x: tensor<8xf32>) -> tensor<f32> {
  %variance = graph.variance %x over [0] : tensor<8xf32>
  %factor = graph.constant dense<1.142857> : tensor<f32>
  %unbiased = graph.mul %variance, %factor : tensor<f32>
  graph.write @running, %unbiased : tensor<f32>
  return %variance : tensor<f32>
}

// -----

func.func @errors(%right: tensor<8xi64>) -> tensor<i64> {
  %sum = graph.sum %right over [0] : tensor<8xi64>
  %eight = graph.constant dense<8> : tensor<i64>
  // expected-error @below {{a number here may stand for its size}}
  // expected-note @below {{give whole batches}}
  %wrong = graph.sub %eight, %sum : tensor<i64>
  return %wrong : tensor<i64>
}

// -----

func.func @weights_for_each_sample(%x: tensor<2xf32>) -> tensor<2xf32> {
  // expected-error @below {{this constant has a row for each sample}}
  // expected-note @below {{give whole batches}}
  %weights = graph.constant dense<[1.0, 2.0]> : tensor<2xf32>
  %y = graph.mul %x, %weights : tensor<2xf32>
  return %y : tensor<2xf32>
}
