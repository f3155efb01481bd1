// RUN: berth-opt %s --unroll-loops | FileCheck %s --implicit-check-not=plan.launch
// RUN: berth-opt %s --unroll-loops --split-entries | FileCheck %s --check-prefix=SPLIT

!t = tensor<4xf32>
plan.binding @x input : !t
plan.binding @y output : !t
plan.fused @zeros : () -> !t rows [4] lanes [] {
  %zero = arith.constant 0.0 : f32
  plan.store %zero to 0 by [1] : f32
}
plan.fused @add : (!t, !t) -> !t rows [4] lanes [] {
  %a = plan.load 0 by [1] at 0 : f32
  %b = plan.load 1 by [1] at 0 : f32
  %sum = arith.addf %a, %b : f32
  plan.store %sum to 0 by [1] : f32
}

// The accumulator is made only when the first piece needs it.
// CHECK-LABEL: plan.entry @each_iteration_takes_the_last_ones_results
// CHECK-SAME:  loops = {{\[\[}}2,
// CHECK:       %[[A:.*]] = plan.launch @add(%[[X:.*]], %[[X]]) :
// CHECK-NEXT:  plan.boundary
// CHECK-NEXT:  %[[ZEROS:.*]] = plan.launch @zeros()
// CHECK-NEXT:  %[[FIRST:.*]] = plan.launch @add(%[[ZEROS]], %[[A]]) :
// CHECK-NEXT:  %[[B:.*]] = plan.launch @add(%[[X]], %[[X]]) {plan.forward}
// CHECK-NEXT:  %[[SECOND:.*]] = plan.launch @add(%[[FIRST]], %[[B]]) :
// CHECK-NEXT:  plan.write @y, %[[SECOND]]
plan.entry @each_iteration_takes_the_last_ones_results train {
  %x = plan.read @x : !t
  %zeros = plan.launch @zeros() : () -> !t
  %total = plan.loop 2 (%zeros) : !t {
  ^bb0(%so_far: !t):
    %twice = plan.launch @add(%x, %x) : (!t, !t) -> !t
    plan.boundary
    %next = plan.launch @add(%so_far, %twice) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  plan.write @y, %total : !t
  plan.return
}

// CHECK-LABEL:   plan.entry @loops_nest
// CHECK-SAME:    loops = {{\[\[}}2, {{.*}}], [3,
// CHECK-COUNT-6: plan.launch @add
plan.entry @loops_nest train {
  %x = plan.read @x : !t
  %total = plan.loop 2 (%x) : !t {
  ^bb0(%outer: !t):
    %part = plan.loop 3 (%outer) : !t {
    ^bb0(%inner: !t):
      %next = plan.launch @add(%inner, %x) : (!t, !t) -> !t
      plan.yield %next : !t
    }
    plan.yield %part : !t
  }
  plan.write @y, %total : !t
  plan.return
}

// Each half of a split entry lists its own loops.
// SPLIT-LABEL: plan.entry @f.forward
// SPLIT-SAME:  loops = {{\[\[}}2, {{[^]]*}}]]
// SPLIT-LABEL: plan.entry @f.backward
// SPLIT-SAME:  loops = {{\[\[}}3, {{[^]]*}}]]
// CHECK-LABEL:   plan.entry @f
// CHECK-COUNT-5: plan.launch @add
plan.binding @x.grad output : !t
plan.binding @saved saved : tensor<0xi8>
plan.entry @f split attributes {inputs = [@x], saved = @saved,
                           backwards = [{name = "f.backward", cotangents = []}]} {
  %x = plan.read @x : !t
  %y = plan.loop 2 (%x) : !t {
  ^bb0(%so_far: !t):
    %next = plan.launch @add(%so_far, %x) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  plan.boundary
  %dx = plan.loop 3 (%y) : !t {
  ^bb0(%so_far: !t):
    %next = plan.launch @add(%so_far, %x) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  plan.write @x.grad, %dx {plan.backward = 0} : !t
  plan.return
}
