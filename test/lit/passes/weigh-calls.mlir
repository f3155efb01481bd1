// RUN: berth-opt %s --weigh-calls | FileCheck %s

graph.parameter @logits trainable : tensor<6x3xf32>

// CHECK-LABEL: func.func @a_mean_counts_its_rows
// CHECK-SAME:  -> (tensor<f32>, tensor<f64> {plan.weight})
// CHECK:       %[[ROWS:.*]] = graph.constant dense<6.{{0*}}e+00> : tensor<f64>
// CHECK:       return %{{.*}}, %[[ROWS]]
func.func @a_mean_counts_its_rows(%labels: tensor<6xi64>) -> tensor<f32> {
  %logits = graph.read @logits : tensor<6x3xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<6x3xf32>, tensor<6xi64>
  %loss = graph.mean %losses over [0] : tensor<6xf32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @a_quotient_counts_its_divisor
// CHECK:       %[[COUNT:.*]] = graph.cast %arg1
// CHECK:       return %{{.*}}, %[[COUNT]]
func.func @a_quotient_counts_its_divisor(%labels: tensor<6xi64>, %count: tensor<f32>)
    -> tensor<f32> {
  %logits = graph.read @logits : tensor<6x3xf32>
  %losses = graph.cross_entropy %logits, %labels ignoring -100 : tensor<6x3xf32>, tensor<6xi64>
  %sum = graph.sum %losses over [0] : tensor<6xf32>
  %loss = graph.div %sum, %count : tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @a_sum_counts_once
// CHECK:       %[[ONE:.*]] = graph.constant dense<1.{{0*}}e+00> : tensor<f64>
// CHECK:       return %{{.*}}, %[[ONE]]
func.func @a_sum_counts_once(%labels: tensor<6xi64>) -> tensor<f32> {
  %logits = graph.read @logits : tensor<6x3xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<6x3xf32>, tensor<6xi64>
  %loss = graph.sum %losses over [0] : tensor<6xf32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @a_cross_entropy_with_a_penalty_counts_once
// CHECK:       %[[ONE:.*]] = graph.constant dense<1.{{0*}}e+00> : tensor<f64>
// CHECK:       return %{{.*}}, %[[ONE]]
func.func @a_cross_entropy_with_a_penalty_counts_once(%labels: tensor<6xi64>) -> tensor<f32> {
  %logits = graph.read @logits : tensor<6x3xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<6x3xf32>, tensor<6xi64>
  %penalties = graph.sum %logits over [1] : tensor<6x3xf32>
  %both = graph.add %losses, %penalties : tensor<6xf32>
  %loss = graph.mean %both over [0] : tensor<6xf32>
  return %loss : tensor<f32>
}
