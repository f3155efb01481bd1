// RUN: berth-opt %s --differentiate | FileCheck %s

!s = tensor<f32>
!v = tensor<4xf32>
!m = tensor<8x4xf32>

graph.parameter @w trainable : !s
graph.parameter @fixed frozen : !s
graph.parameter @bias trainable : !v
graph.parameter @matrix trainable : tensor<4x4xf32>
graph.buffer @state : !s

// CHECK-LABEL: func.func @product_saves_the_other_factor
// CHECK:       %[[X:.*]] = graph.save %arg0
// CHECK-NEXT:  %[[G:.*]] = graph.backward of [0]
// CHECK-NEXT:  %[[DW:.*]] = graph.mul %[[G]], %[[X]]
// CHECK-NEXT:  graph.gradient @w, %[[DW]]
// CHECK-NEXT:  return
func.func @product_saves_the_other_factor(%x: !s) -> !s {
  %w = graph.read @w : !s
  %y = graph.mul %x, %w : !s
  return %y : !s
}

// CHECK-LABEL: func.func @sum_saves_nothing
// CHECK-NOT:   graph.save
// CHECK:       %[[G:.*]] = graph.backward of [0]
// CHECK-NEXT:  graph.gradient @w, %[[G]]
func.func @sum_saves_nothing(%x: !s) -> !s {
  %w = graph.read @w : !s
  %y = graph.add %x, %w : !s
  return %y : !s
}

// CHECK-LABEL: func.func @marked_argument_has_a_gradient
// CHECK:       %[[G:.*]] = graph.backward
// CHECK-NEXT:  graph.gradient 1{{.*}}, %[[G]]
// CHECK-NEXT:  return
func.func @marked_argument_has_a_gradient(%plain: !s, %marked: !s {graph.wrt}) -> !s {
  %y = graph.add %plain, %marked : !s
  return %y : !s
}

// Dropping it is left to prune-frozen.
// CHECK-LABEL: func.func @frozen_parameter_has_a_gradient
// CHECK:       graph.gradient @fixed
func.func @frozen_parameter_has_a_gradient() -> !s {
  %y = graph.read @fixed : !s
  return %y : !s
}

// CHECK-LABEL: func.func @buffer_has_none
// CHECK-NOT:   graph.gradient
// CHECK:       return
func.func @buffer_has_none() -> !s {
  %y = graph.read @state : !s
  return %y : !s
}

// CHECK-LABEL: func.func @detach_stops_the_gradient
// CHECK:       graph.backward
// CHECK-NEXT:  return
func.func @detach_stops_the_gradient() -> !s {
  %w = graph.read @w : !s
  %y = graph.detach %w : !s
  return %y : !s
}

// CHECK-LABEL: func.func @integers_stop_the_gradient
// CHECK:       graph.backward
// CHECK-NEXT:  return
func.func @integers_stop_the_gradient() -> !s {
  %w = graph.read @w : !s
  %whole = graph.cast %w : !s to tensor<i64>
  %y = graph.cast %whole : tensor<i64> to !s
  return %y : !s
}

// CHECK-LABEL: func.func @two_reads_add_up_to_one_gradient
// CHECK:       %[[G:.*]] = graph.backward
// CHECK-NEXT:  %[[BOTH:.*]] = graph.add %[[G]], %[[G]]
// CHECK-NEXT:  graph.gradient @w, %[[BOTH]]
// CHECK-NEXT:  return
func.func @two_reads_add_up_to_one_gradient() -> !s {
  %a = graph.read @w : !s
  %b = graph.read @w : !s
  %y = graph.add %a, %b : !s
  return %y : !s
}

// CHECK-LABEL: func.func @broadcast_operand_sums_its_cotangent
// CHECK:       %[[G:.*]] = graph.backward
// CHECK-NEXT:  graph.sum %[[G]] over [0]
// CHECK:       graph.gradient @bias, %{{.*}} : tensor<4xf32>
func.func @broadcast_operand_sums_its_cotangent(%x: !m) -> !m attributes {graph.entry = "split"} {
  %bias = graph.read @bias : !v
  %y = graph.add %x, %bias : !m, !v
  return %y : !m
}

// CHECK-LABEL: func.func @work_without_a_cotangent_joins_forward
// CHECK:       %[[SLOPE:.*]] = graph.cos %arg0
// CHECK:       %[[SAVED:.*]] = graph.save %[[SLOPE]]
// CHECK-NEXT:  %[[G:.*]] = graph.backward
// CHECK-NEXT:  graph.mul %[[G]], %[[SAVED]]
func.func @work_without_a_cotangent_joins_forward(%x: !s {graph.wrt}) -> !s {
  %y = graph.sin %x : !s
  return %y : !s
}

// The weight's gradient comes first, so that the saved input dies before dx is made.
// CHECK-LABEL: func.func @weight_gradient_precedes_input_gradient
// CHECK:       graph.backward
// CHECK-NEXT:  graph.matmul
// CHECK-NEXT:  graph.gradient @matrix
// CHECK-NEXT:  graph.matmul
// CHECK-NEXT:  graph.gradient 0
func.func @weight_gradient_precedes_input_gradient(%x: !m {graph.wrt}) -> !m
    attributes {graph.entry = "split"} {
  %w = graph.read @matrix : tensor<4x4xf32>
  %y = graph.matmul %x, %w : !m, tensor<4x4xf32>
  return %y : !m
}

// A write takes effect when the step ends, so backward can read the buffer again.
// CHECK-LABEL: func.func @written_buffer_is_not_saved_in_one_step
// CHECK-NOT:   graph.save
// CHECK:       return
func.func @written_buffer_is_not_saved_in_one_step(%x: !s {graph.wrt}) -> !s {
  %old = graph.read @state : !s
  graph.write @state, %x : !s
  %y = graph.mul %x, %old : !s
  return %y : !s
}

// CHECK-LABEL: func.func @written_buffer_is_saved_between_two_calls
// CHECK:       %[[OLD:.*]] = graph.read @state
// CHECK:       graph.save %[[OLD]]
func.func @written_buffer_is_saved_between_two_calls(%x: !s {graph.wrt}) -> !s
    attributes {graph.entry = "split"} {
  %old = graph.read @state : !s
  graph.write @state, %x : !s
  %y = graph.mul %x, %old : !s
  return %y : !s
}

// CHECK-LABEL: func.func @training_follows_only_the_loss
// CHECK:       graph.backward of [0] :
// CHECK-NOT:   graph.gradient
// CHECK:       return
func.func @training_follows_only_the_loss(%x: !s, %n: tensor<i64>) -> (!s, tensor<i64>, !s) {
  %w = graph.read @w : !s
  return %x, %n, %w : !s, tensor<i64>, !s
}

// CHECK-LABEL: func.func @split_follows_each_set_of_results
// CHECK:       %[[BOTH:.*]]:2 = graph.backward of [0, 2] :
// CHECK-DAG:   graph.gradient 0 : i64, %[[BOTH]]#0
// CHECK-DAG:   graph.gradient @w, %[[BOTH]]#1
// CHECK-NEXT:  %[[FIRST:.*]] = graph.backward of [0] :
// CHECK-NEXT:  graph.gradient 0 : i64, %[[FIRST]]
// CHECK-NEXT:  %[[LAST:.*]] = graph.backward of [2] :
// CHECK-NEXT:  graph.gradient @w, %[[LAST]]
// CHECK-NEXT:  return
func.func @split_follows_each_set_of_results(%x: !s {graph.wrt}, %n: tensor<i64>)
    -> (!s, tensor<i64>, !s) attributes {graph.entry = "split"} {
  %w = graph.read @w : !s
  return %x, %n, %w : !s, tensor<i64>, !s
}

// CHECK-LABEL: func.func @evaluation_has_no_backward
// CHECK-NEXT:  graph.read @w
// CHECK-NEXT:  return
func.func @evaluation_has_no_backward() -> !s attributes {graph.entry = "evaluate"} {
  %w = graph.read @w : !s
  return %w : !s
}
