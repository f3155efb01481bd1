// RUN: berth-opt %s --weigh-calls | FileCheck %s

graph.parameter @w trainable : tensor<3xf32>

// CHECK-LABEL: func.func @a_scaled_mean_counts_its_rows
// CHECK-SAME:  -> (tensor<f32>, tensor<f64> {plan.weight})
// CHECK:       %[[GIVEN:.*]] = graph.read @optimizer.call_weight
// CHECK:       %[[ROWS:.*]] = graph.constant dense<6.{{0*}}e+00> : tensor<f64>
// CHECK:       %[[WEIGHT:.*]] = graph.select %{{.*}}, %[[ROWS]], %[[GIVEN]]
// CHECK-NOT:   check_index
// CHECK:       return %{{.*}}, %[[WEIGHT]]
func.func @a_scaled_mean_counts_its_rows(%x: tensor<6x3xf32>, %y: tensor<6xi64>) -> tensor<f32> {
  %w = graph.read @w : tensor<3xf32>
  %logits = graph.mul %x, %w : tensor<6x3xf32>, tensor<3xf32>
  %losses = graph.cross_entropy %logits, %y : tensor<6x3xf32>, tensor<6xi64>
  %mean = graph.mean %losses over [0] : tensor<6xf32>
  %half = graph.constant dense<0.5> : tensor<f32>
  %loss = graph.mul %half, %mean : tensor<f32>
  return %loss : tensor<f32>
}

// A count of zero must not make the gradient NaN.
// CHECK-LABEL: func.func @a_masked_mean_counts_its_mask
// CHECK:       %[[COUNT:.*]] = graph.sum %arg1
// CHECK:       %[[WIDE:.*]] = graph.cast %[[COUNT]]
// CHECK:       %[[WEIGHT:.*]] = graph.select %{{.*}}, %[[WIDE]],
// CHECK:       %[[DIVISOR:.*]] = graph.select %{{.*}}, %{{.*}}, %[[COUNT]]
// CHECK:       graph.div %{{.*}}, %[[DIVISOR]]
// CHECK:       return %{{.*}}, %[[WEIGHT]]
func.func @a_masked_mean_counts_its_mask(%x: tensor<6x3xf32>, %mask: tensor<6x3xf32>)
    -> tensor<f32> {
  %w = graph.read @w : tensor<3xf32>
  %losses = graph.mul %x, %w : tensor<6x3xf32>, tensor<3xf32>
  %kept = graph.mul %losses, %mask : tensor<6x3xf32>
  %sum = graph.sum %kept over [0, 1] : tensor<6x3xf32>
  %count = graph.sum %mask over [0, 1] : tensor<6x3xf32>
  %loss = graph.div %sum, %count : tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @a_sum_needs_a_stated_weight
// CHECK:       graph.check_index {{.*}}the loss sums over samples here
func.func @a_sum_needs_a_stated_weight(%x: tensor<6x3xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<3xf32>
  %losses = graph.mul %x, %w : tensor<6x3xf32>, tensor<3xf32>
  %loss = graph.sum %losses over [0, 1] : tensor<6x3xf32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @so_does_a_function_of_a_mean
// CHECK:       graph.check_index {{.*}}the loss is no mean over samples
func.func @so_does_a_function_of_a_mean(%x: tensor<6x3xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<3xf32>
  %losses = graph.mul %x, %w : tensor<6x3xf32>, tensor<3xf32>
  %mean = graph.mean %losses over [0, 1] : tensor<6x3xf32>
  %loss = graph.sqrt %mean : tensor<f32>
  return %loss : tensor<f32>
}
