// DEFINE: %{clip} = berth-opt %s --seed-random --differentiate --clip-gradients
// RUN: %{clip}=max-norm=2 | FileCheck %s --check-prefixes=NORM,CLIP
// RUN: %{clip}=flag-nonfinite --attach-optimizer=optimizer=sgd --skip-nonfinite \
// RUN:   | FileCheck %s --check-prefixes=SKIP --implicit-check-not=clip_norm

graph.parameter @w trainable : tensor<512x128xf32>
graph.buffer @latest : tensor<f32> = dense<0.0>

// A large gradient's rows are added up in f64.
// NORM:      graph.backward
// NORM:      %[[SQUARES:.*]] = graph.mul %[[G:.*]], %[[G]] :
// NORM:      %[[ROWS:.*]] = graph.sum %[[SQUARES]] over [1]
// NORM:      graph.cast %[[ROWS]] : tensor<512x1xf32> to tensor<512x1xf64>
// NORM:      graph.sqrt
// NORM:      graph.write @optimizer.grad_norm
// CLIP:      graph.minimum
// CLIP:      %[[CLIPPED:.*]] = graph.mul %[[G]],
// CLIP-NEXT: graph.gradient @w, %[[CLIPPED]]
// CLIP:      graph.buffer @optimizer.clip_norm : tensor<f64> = dense<2.{{0*}}e+00> {role = "hyperparameter", slot = "clip_norm"}

// The random state moves on regardless. The model's buffer waits for the flag.
// SKIP-NOT:  graph.select
// SKIP:      graph.write @random.state
// SKIP:      graph.write @optimizer.skipped, %[[FLAG:.*]] :
// SKIP:      %[[STEP:.*]] = graph.select %[[FLAG]],
// SKIP-NEXT: graph.write @optimizer.0.step, %[[STEP]]
// SKIP:      %[[W:.*]] = graph.select %[[FLAG]],
// SKIP-NEXT: graph.write @w, %[[W]]
// SKIP:      %[[LATEST:.*]] = graph.select %[[FLAG]],
// SKIP-NEXT: graph.write @latest, %[[LATEST]]
func.func @train() -> tensor<f32> {
  %w = graph.read @w : tensor<512x128xf32>
  %noise = graph.random : tensor<512x128xf32>
  %product = graph.mul %w, %noise : tensor<512x128xf32>
  %loss = graph.sum %product over [0, 1] : tensor<512x128xf32>
  graph.write @latest, %loss : tensor<f32>
  return %loss : tensor<f32>
}
