// DEFINE: %{attach} = berth-opt %s --split-input-file --verify-diagnostics --differentiate \
// DEFINE:   --prune-frozen --attach-optimizer
// DEFINE: %{check} = FileCheck %s --implicit-check-not=graph.buffer \
// DEFINE:   --implicit-check-not=graph.write --implicit-check-not=graph.gradient
// RUN: %{attach} | %{check} --check-prefixes=CHECK,RULE,ADAM,ADAMW
// RUN: %{attach}=optimizer=adam | %{check} --check-prefixes=CHECK,RULE,ADAM,COUPLED
// RUN: %{attach}=optimizer=momentum | %{check} --check-prefixes=CHECK,RULE,MOMENTUM,COUPLED
// RUN: %{attach}=optimizer=sgd | %{check} --check-prefixes=CHECK,RULE,COUPLED
// RUN: %{attach}=optimizer=none | %{check} --check-prefixes=CHECK,NONE

// Every buffer and write is listed, so @frozen and @unreached have no state, update or decay.
graph.parameter @w trainable : tensor<f32> {group = 3}
graph.parameter @frozen frozen : tensor<f32>
graph.parameter @unreached trainable : tensor<f32>

// The loss is w + frozen, so w's gradient is the loss's cotangent.
// CHECK-LABEL:   func.func @only_a_reached_trainable_parameter_changes
// CHECK:         graph.backward of []{{$}}
// CHECK-NEXT:    %[[G:.*]] = graph.constant dense<1.{{0*}}e+00> : tensor<f32>

// NONE-NEXT:     %[[OLD:.*]] = graph.read @w.grad
// NONE-NEXT:     %[[NEW:.*]] = graph.add %[[OLD]], %[[G]]
// NONE-NEXT:     graph.write @w.grad, %[[NEW]]

// RULE:          graph.write @optimizer.3.step
// RULE:          %[[W:.*]] = graph.read @w :
// RULE:          %[[DECAY:.*]] = graph.mul %[[W]],
// AdamW shrinks the weight itself. The other rules add the decay to the gradient.
// COUPLED-NEXT:  graph.add %[[DECAY]], %[[G]]
// MOMENTUM:      graph.write @w.momentum_buffer,
// ADAM:          graph.write @w.exp_avg,
// ADAM:          graph.write @w.exp_avg_sq,
// ADAMW:         %[[NEW:.*]] = graph.sub %[[DECAY]],
// COUPLED:       %[[NEW:.*]] = graph.sub %[[W]],
// RULE-NEXT:     graph.write @w, %[[NEW]]
func.func @only_a_reached_trainable_parameter_changes() -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  %frozen = graph.read @frozen : tensor<f32>
  %loss = graph.add %w, %frozen : tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: func.func @evaluation_changes_nothing
// CHECK-NEXT:  graph.read @w
// CHECK-NEXT:  return
func.func @evaluation_changes_nothing() -> tensor<f32> attributes {graph.entry = "evaluate"} {
  %w = graph.read @w : tensor<f32>
  return %w : tensor<f32>
}

// The defaults are torch.optim's.
// NONE:     graph.buffer @w.grad : tensor<f32> = dense<0.{{0*}}e+00> {owner = "w", role = "gradient", slot = "grad"}
// RULE:     graph.buffer @optimizer.3.step : tensor<f64> = dense<0.{{0*}}e+00> {group = 3 : i64, role = "optimizer", slot = "step"}
// RULE:     graph.buffer @optimizer.3.lr : tensor<f64> = dense<1.{{0*}}e-03> {group = 3 : i64, role = "hyperparameter", slot = "lr"}
// ADAMW:    graph.buffer @optimizer.3.weight_decay : tensor<f64> = dense<1.{{0*}}e-02>
// COUPLED:  graph.buffer @optimizer.3.weight_decay : tensor<f64> = dense<0.{{0*}}e+00>
// MOMENTUM: graph.buffer @optimizer.3.momentum :
// MOMENTUM: graph.buffer @optimizer.3.dampening :
// MOMENTUM: graph.buffer @optimizer.3.nesterov :
// MOMENTUM: graph.buffer @w.momentum_buffer : tensor<f32> = dense<0.{{0*}}e+00> {owner = "w", role = "optimizer", slot = "momentum_buffer"}
// ADAM:     graph.buffer @optimizer.3.beta1 : tensor<f64> = dense<9.{{0*}}e-01>
// ADAM:     graph.buffer @optimizer.3.beta2 : tensor<f64> = dense<{{0.999|0.99899|9.990*e-01}}
// ADAM:     graph.buffer @optimizer.3.eps : tensor<f64> = dense<1.{{0*}}e-08>
// ADAM:     graph.buffer @w.exp_avg : tensor<f32> = dense<0.{{0*}}e+00> {owner = "w", role = "optimizer", slot = "exp_avg"}
// ADAM:     graph.buffer @w.exp_avg_sq : tensor<f32> = dense<0.{{0*}}e+00> {owner = "w", role = "optimizer", slot = "exp_avg_sq"}

// -----

// An argument that the loss does not reach has a gradient of zeros.
// CHECK-LABEL: func.func @gradients_of_arguments_become_results
// CHECK-SAME:  -> (tensor<f32>, tensor<f32> {graph.name = "x.grad", plan.gradient_of = "x"}, tensor<4xf32> {graph.name = "input1.grad", plan.gradient_of = "input1"})
// CHECK:       %[[ONE:.*]] = graph.constant dense<1.{{0*}}e+00> : tensor<f32>
// CHECK:       %[[ZEROS:.*]] = graph.constant dense<0.{{0*}}e+00> : tensor<4xf32>
// CHECK:       return %arg0, %[[ONE]], %[[ZEROS]]
func.func @gradients_of_arguments_become_results(
    %x: tensor<f32> {graph.name = "x", graph.wrt}, %unreached: tensor<4xf32> {graph.wrt})
    -> tensor<f32> {
  return %x : tensor<f32>
}
