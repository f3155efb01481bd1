// RUN: berth-opt %s --rematerialize | FileCheck %s

// Merging equal values leaves the copies alone.
// RUN: berth-opt %s --rematerialize --simplify | FileCheck %s

// The independent checker accepts every schedule, and state is still computed in its binding.
// RUN: berth-opt %s --rematerialize --unroll-loops --assign-buffers --compute-liveness \
// RUN:   --pack-arena --verify-plan | not grep @copy

// A !t takes 1 KiB. In each entry the peak is at @wide, whose workspace takes 4.
!t = tensor<256xf32>
!s = tensor<f32>
!key = tensor<2xi64>
#t = #plan.view<[256] by [1] at 0>
#s = #plan.view<[] by [] at 0>
#key = #plan.view<[2] by [1] at 0>

plan.binding @x input : !t
plan.binding @out output : !s
plan.binding @w trainable : !t
plan.binding @statistics buffer : !t
plan.binding @random.state buffer : !key

plan.routine @layer : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t] {flops = 1000}
plan.routine @wide : (!t) -> !s calls "k" with "S" [] views [#t, #s] {workspace_bytes = 4096}
plan.routine @use : (!t, !s) -> !s calls "k" with "S" [] views [#t, #s, #s]
plan.routine @zeros : () -> !t calls "k" with "S" [] views [#t]
plan.routine @check : (!t) -> () calls "k" with "S" [] views [#t]
plan.routine @mask : (!key) -> !t calls "k" with "S" [] views [#key, #t]
plan.routine @advance : (!key) -> !key calls "k" with "S" [] views [#key, #key]
    {overwrites = array<i64: 0>}
plan.routine @add : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t]
    {overwrites = array<i64: 0>}
plan.routine @track : (!t, !t) -> (!t, !t) calls "k" with "S" [] views [#t, #t, #t, #t]
    {overwrites = array<i64: 0>}

plan.fused @add_and_square : (!t, !t) -> (!t, !t) rows [256] lanes [] {
  %a = plan.load 0 by [1] at 0 : f32
  %b = plan.load 1 by [1] at 0 : f32
  %sum = arith.addf %a, %b : f32
  %square = arith.mulf %sum, %sum : f32
  plan.store %sum to 0 by [1] : f32
  plan.store %square to 1 by [1] : f32
}

// CHECK:      plan.fused @[[SQUARE:stage.*]] : (tensor<256xf32>) -> tensor<256xf32> rows [256]
// CHECK-NEXT: %[[SUM:.*]] = plan.load 0 by [1] at 0
// CHECK-NEXT: %[[PRODUCT:.*]] = arith.mulf %[[SUM]], %[[SUM]]
// CHECK-NEXT: plan.store %[[PRODUCT]] to 0 by [1]
// CHECK-NEXT: }

// CHECK-LABEL: plan.entry @saved_tensor_is_redone_before_its_reader
// CHECK:       plan.launch @wide
// CHECK-NEXT:  %[[H:.*]] = plan.launch @layer({{.*}}) {plan.redone}
// CHECK-NEXT:  plan.launch @use(%[[H]],
plan.entry @saved_tensor_is_redone_before_its_reader train {
  %x = plan.read @x : !t
  %h = plan.launch @layer(%x, %x) : (!t, !t) -> !t
  plan.launch @check(%h) : (!t) -> ()
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @tensor_without_an_early_reader_just_moves
// CHECK-NOT:   @layer
// CHECK:       plan.launch @wide
// CHECK-NEXT:  plan.launch @layer({{[^)]*}}) :
plan.entry @tensor_without_an_early_reader_just_moves train {
  %x = plan.read @x : !t
  %h = plan.launch @layer(%x, %x) : (!t, !t) -> !t
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @update_waits_for_what_is_redone_from_its_weight
// CHECK:       %[[W:.*]] = plan.read @w
// CHECK:       plan.launch @wide
// CHECK-NEXT:  plan.launch @layer({{.*}}, %[[W]]) {plan.redone}
// CHECK:       plan.launch @add(%[[W]],
plan.entry @update_waits_for_what_is_redone_from_its_weight train {
  %x = plan.read @x : !t
  %w = plan.read @w : !t
  %h = plan.launch @layer(%x, %w) : (!t, !t) -> !t
  plan.launch @check(%h) : (!t) -> ()
  plan.boundary
  %new = plan.launch @add(%w, %x) : (!t, !t) -> !t
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
  plan.write @w, %new : !t
  plan.write @out, %r : !s
  plan.return
}

// Here the new weight is needed at the peak, so the update cannot wait.
// CHECK-LABEL: plan.entry @nothing_is_redone_from_an_updated_weight
// CHECK-NOT:   plan.redone
// CHECK:       return
plan.entry @nothing_is_redone_from_an_updated_weight train {
  %x = plan.read @x : !t
  %w = plan.read @w : !t
  %h = plan.launch @layer(%x, %w) : (!t, !t) -> !t
  plan.launch @check(%h) : (!t) -> ()
  plan.boundary
  %new = plan.launch @add(%w, %x) : (!t, !t) -> !t
  %s = plan.launch @wide(%new) : (!t) -> !s
  %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
  plan.write @w, %new : !t
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @mask_is_redone_from_the_same_random_state
// CHECK:       %[[KEY:.*]] = plan.read @random.state
// CHECK:       plan.launch @mask(%[[KEY]]) :
// CHECK:       plan.launch @mask(%[[KEY]]) {plan.redone}
// CHECK:       plan.launch @advance(%[[KEY]]) :
plan.entry @mask_is_redone_from_the_same_random_state train {
  %x = plan.read @x : !t
  %key = plan.read @random.state : !key
  %mask = plan.launch @mask(%key) : (!key) -> !t
  plan.launch @check(%mask) : (!t) -> ()
  %next = plan.launch @advance(%key) : (!key) -> !key
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%mask, %s) : (!t, !s) -> !s
  plan.write @random.state, %next : !key
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @running_statistics_advance_once
// CHECK:       plan.launch @track
// CHECK-NOT:   plan.launch @track
// CHECK:       return
plan.entry @running_statistics_advance_once train {
  %x = plan.read @x : !t
  %old = plan.read @statistics : !t
  %new, %h = plan.launch @track(%old, %x) : (!t, !t) -> (!t, !t)
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
  plan.write @statistics, %new : !t
  plan.write @out, %r : !s
  plan.return
}

// The sum is held for @wide anyway. Its terms are long gone.
// CHECK-LABEL: plan.entry @one_result_is_redone_from_another
// CHECK:       %[[BOTH:.*]]:2 = plan.launch @add_and_square
// CHECK:       plan.launch @wide(%[[BOTH]]#0)
// CHECK-NEXT:  %[[AGAIN:.*]] = plan.launch @[[SQUARE]](%[[BOTH]]#0) {plan.redone}
// CHECK-NEXT:  plan.launch @use(%[[AGAIN]],
plan.entry @one_result_is_redone_from_another train {
  %x = plan.read @x : !t
  %h = plan.launch @layer(%x, %x) : (!t, !t) -> !t
  %sum, %square = plan.launch @add_and_square(%h, %x) : (!t, !t) -> (!t, !t)
  plan.boundary
  %s = plan.launch @wide(%sum) : (!t) -> !s
  %r = plan.launch @use(%square, %s) : (!t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @loop_with_a_boundary_is_scheduled_inside
// CHECK:       plan.loop 3
// CHECK:       plan.launch @wide
// CHECK-NEXT:  %[[H:.*]] = plan.launch @layer({{.*}}) {plan.redone}
// CHECK-NEXT:  plan.launch @use(%[[H]],
// CHECK:       plan.yield
plan.entry @loop_with_a_boundary_is_scheduled_inside train {
  %x = plan.read @x : !t
  %zeros = plan.launch @zeros() : () -> !t
  %start = plan.launch @wide(%x) : (!t) -> !s
  %total:2 = plan.loop 3 (%zeros, %start) : !t, !s {
  ^bb0(%carried: !t, %unused: !s):
    %h = plan.launch @layer(%x, %x) : (!t, !t) -> !t
    %next = plan.launch @add(%carried, %h) : (!t, !t) -> !t
    plan.boundary
    %s = plan.launch @wide(%next) : (!t) -> !s
    %r = plan.launch @use(%h, %s) : (!t, !s) -> !s
    plan.yield %next, %r : !t, !s
  }
  plan.write @out, %total#1 : !s
  plan.return
}

// CHECK-LABEL: plan.entry @other_loop_is_redone_whole
// CHECK:       plan.launch @wide
// CHECK-NEXT:  %[[ZEROS:.*]] = plan.launch @zeros() {plan.redone}
// CHECK-NEXT:  %[[TOTAL:.*]] = plan.loop 3 (%[[ZEROS]]) {{.*}} {plan.redone}
// CHECK:       plan.launch @add({{.*}}) {plan.redone}
// CHECK:       plan.launch @use(%[[TOTAL]],
plan.entry @other_loop_is_redone_whole train {
  %x = plan.read @x : !t
  %zeros = plan.launch @zeros() : () -> !t
  %total = plan.loop 3 (%zeros) : !t {
  ^bb0(%carried: !t):
    %next = plan.launch @add(%carried, %x) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  plan.launch @check(%total) : (!t) -> ()
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%total, %s) : (!t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}

// CHECK-LABEL: plan.entry @loop_with_a_check_runs_once
// CHECK-NOT:   plan.redone
// CHECK:       return
plan.entry @loop_with_a_check_runs_once train {
  %x = plan.read @x : !t
  %zeros = plan.launch @zeros() : () -> !t
  %total = plan.loop 3 (%zeros) : !t {
  ^bb0(%carried: !t):
    plan.launch @check(%x) : (!t) -> ()
    %next = plan.launch @add(%carried, %x) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%total, %s) : (!t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}
