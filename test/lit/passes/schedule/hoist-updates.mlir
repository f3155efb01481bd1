// RUN: berth-opt %s --hoist-updates | FileCheck %s

// The independent checker accepts every order, and no update has to be copied into its binding.
// RUN: berth-opt %s --hoist-updates --unroll-loops --assign-buffers --compute-liveness \
// RUN:   --pack-arena --verify-plan | not grep @copy

!t = tensor<256xf32>
!s = tensor<f32>
#t = #plan.view<[256] by [1] at 0>
#s = #plan.view<[] by [] at 0>

plan.binding @x input : !t
plan.binding @out output : !s
plan.binding @first trainable : !t
plan.binding @second trainable : !t
plan.binding @mean optimizer : !t
plan.binding @step optimizer : !s

plan.routine @layer : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t] {flops = 100}
plan.routine @dx : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t] {flops = 100}
plan.routine @dw : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t] {flops = 100}
plan.routine @map : (!t) -> !t calls "k" with "S" [] views [#t, #t]
plan.routine @zeros : () -> !t calls "k" with "S" [] views [#t]
plan.routine @sum : (!t) -> !s calls "k" with "S" [] views [#t, #s]
plan.routine @hungry_sum : (!t) -> !s calls "k" with "S" [] views [#t, #s]
    {workspace_bytes = 65536}
plan.routine @norm : (!t, !t) -> !s calls "k" with "S" [] views [#t, #t, #s]
plan.routine @rate : (!s) -> !s calls "k" with "S" [] views [#s, #s]
plan.routine @check : (!t) -> () calls "k" with "S" [] views [#t]
plan.routine @count : (!s) -> !s calls "k" with "S" [] views [#s, #s] {overwrites = array<i64: 0>}
plan.routine @add : (!t, !t) -> !t calls "k" with "S" [] views [#t, #t, #t]
    {overwrites = array<i64: 0>}
plan.routine @update : (!t, !t, !s) -> !t calls "k" with "S" [] views [#t, #t, #s, #t]
    {overwrites = array<i64: 0>}

// The second layer's gradient is ready early, but its old weight is read once more.
// CHECK-LABEL: plan.entry @update_follows_the_last_reader_of_its_weight
// CHECK:       %[[W2:.*]] = plan.read @second
// CHECK:       plan.boundary
// CHECK-NEXT:  plan.launch @count
// CHECK-NEXT:  %[[G2:.*]] = plan.launch @dw
// CHECK-NEXT:  plan.launch @dx({{.*}}, %[[W2]])
// CHECK-NEXT:  plan.launch @rate
// CHECK-NEXT:  plan.launch @update(%[[W2]], %[[G2]],
// CHECK-NEXT:  plan.launch @dw
// CHECK-NEXT:  plan.launch @update
plan.entry @update_follows_the_last_reader_of_its_weight train {
  %x = plan.read @x : !t
  %w1 = plan.read @first : !t
  %w2 = plan.read @second : !t
  %step = plan.read @step : !s
  %h = plan.launch @layer(%x, %w1) : (!t, !t) -> !t
  %y = plan.launch @layer(%h, %w2) : (!t, !t) -> !t
  %loss = plan.launch @sum(%y) : (!t) -> !s
  plan.boundary
  %g2 = plan.launch @dw(%y, %h) : (!t, !t) -> !t
  %dh = plan.launch @dx(%y, %w2) : (!t, !t) -> !t
  %g1 = plan.launch @dw(%dh, %x) : (!t, !t) -> !t
  %next = plan.launch @count(%step) : (!s) -> !s
  %rate = plan.launch @rate(%next) : (!s) -> !s
  %new1 = plan.launch @update(%w1, %g1, %rate) : (!t, !t, !s) -> !t
  %new2 = plan.launch @update(%w2, %g2, %rate) : (!t, !t, !s) -> !t
  plan.write @out, %loss : !s
  plan.write @step, %next : !s
  plan.write @first, %new1 : !t
  plan.write @second, %new2 : !t
  plan.return
}

// CHECK-LABEL: plan.entry @update_of_several_launches_moves_whole
// CHECK:       plan.launch @dw
// CHECK-NEXT:  plan.launch @map
// CHECK-NEXT:  plan.launch @add
// CHECK-NEXT:  plan.launch @update
// CHECK-NEXT:  plan.launch @dx
plan.entry @update_of_several_launches_moves_whole train {
  %x = plan.read @x : !t
  %w = plan.read @first : !t
  %mean = plan.read @mean : !t
  %rate = plan.read @step : !s
  plan.boundary
  %g = plan.launch @dw(%x, %x) : (!t, !t) -> !t
  %rest = plan.launch @dx(%x, %x) : (!t, !t) -> !t
  %scaled = plan.launch @map(%g) : (!t) -> !t
  %moved = plan.launch @add(%mean, %scaled) : (!t, !t) -> !t
  %new = plan.launch @update(%w, %moved, %rate) : (!t, !t, !s) -> !t
  plan.write @mean, %moved : !t
  plan.write @first, %new : !t
  plan.return
}

// CHECK-LABEL: plan.entry @clipping_waits_for_the_norm
// CHECK-NOT:   @update
// CHECK:       plan.launch @norm
plan.entry @clipping_waits_for_the_norm train {
  %x = plan.read @x : !t
  %w1 = plan.read @first : !t
  %w2 = plan.read @second : !t
  plan.boundary
  %g2 = plan.launch @dw(%x, %x) : (!t, !t) -> !t
  %g1 = plan.launch @dw(%x, %x) : (!t, !t) -> !t
  %scale = plan.launch @norm(%g1, %g2) : (!t, !t) -> !s
  %new1 = plan.launch @update(%w1, %g1, %scale) : (!t, !t, !s) -> !t
  %new2 = plan.launch @update(%w2, %g2, %scale) : (!t, !t, !s) -> !t
  plan.write @first, %new1 : !t
  plan.write @second, %new2 : !t
  plan.return
}

// CHECK-LABEL: plan.entry @no_state_changes_before_a_check
// CHECK:       plan.launch @check
// CHECK:       plan.launch @add
// CHECK-NEXT:  plan.launch @dx
plan.entry @no_state_changes_before_a_check train {
  %x = plan.read @x : !t
  %w = plan.read @first : !t
  plan.boundary
  %g = plan.launch @dw(%x, %x) : (!t, !t) -> !t
  plan.launch @check(%x) : (!t) -> ()
  %rest = plan.launch @dx(%x, %x) : (!t, !t) -> !t
  %new = plan.launch @add(%w, %g) : (!t, !t) -> !t
  plan.write @first, %new : !t
  plan.return
}

// Backward has no FLOPs here, and yet is not mistaken for a part of the updates.
// CHECK-LABEL: plan.entry @elementwise_backward
// CHECK:       plan.boundary
// CHECK-NEXT:  plan.launch @map
// CHECK-NEXT:  plan.launch @map
// CHECK-NEXT:  plan.launch @add
plan.entry @elementwise_backward train {
  %x = plan.read @x : !t
  %w1 = plan.read @first : !t
  %w2 = plan.read @second : !t
  plan.boundary
  %dy = plan.launch @map(%x) : (!t) -> !t
  %g2 = plan.launch @map(%dy) : (!t) -> !t
  %g1 = plan.launch @map(%dy) : (!t) -> !t
  %new1 = plan.launch @add(%w1, %g1) : (!t, !t) -> !t
  %new2 = plan.launch @add(%w2, %g2) : (!t, !t) -> !t
  plan.write @first, %new1 : !t
  plan.write @second, %new2 : !t
  plan.return
}

// CHECK-LABEL: plan.entry @accumulator_is_made_just_before_its_loop
// CHECK:       plan.launch @sum
// CHECK-NEXT:  plan.launch @zeros
// CHECK-NEXT:  plan.loop
// CHECK:       plan.yield
// CHECK:       plan.launch @add
plan.entry @accumulator_is_made_just_before_its_loop train {
  %x = plan.read @x : !t
  %w = plan.read @first : !t
  %zeros = plan.launch @zeros() : () -> !t
  %a = plan.launch @map(%x) : (!t) -> !t
  %s = plan.launch @sum(%a) : (!t) -> !s
  %g = plan.loop 2 (%zeros) : !t {
  ^bb0(%carried: !t):
    %y = plan.launch @layer(%x, %w) : (!t, !t) -> !t
    plan.boundary
    %next = plan.launch @add(%carried, %y) : (!t, !t) -> !t
    plan.yield %next : !t
  }
  %new = plan.launch @add(%w, %g) : (!t, !t) -> !t
  plan.write @first, %new : !t
  plan.write @out, %s : !s
  plan.return
}

// CHECK-LABEL: plan.entry @launch_that_frees_memory_moves_up
// CHECK:       plan.launch @map
// CHECK-NEXT:  plan.launch @sum
// CHECK-NEXT:  plan.launch @layer
plan.entry @launch_that_frees_memory_moves_up train {
  %x = plan.read @x : !t
  %a = plan.launch @map(%x) : (!t) -> !t
  %b = plan.launch @layer(%x, %x) : (!t, !t) -> !t
  %s = plan.launch @sum(%a) : (!t) -> !s
  plan.write @out, %s : !s
  plan.return
}

// Just after @layer, the workspace of the sum would come on top of %b.
// CHECK-LABEL: plan.entry @unless_that_raises_the_peak
// CHECK:       plan.launch @dx
// CHECK:       plan.launch @hungry_sum
plan.entry @unless_that_raises_the_peak train {
  %x = plan.read @x : !t
  %b = plan.launch @map(%x) : (!t) -> !t
  plan.launch @check(%b) : (!t) -> ()
  %a = plan.launch @layer(%b, %b) : (!t, !t) -> !t
  %c = plan.launch @dx(%b, %b) : (!t, !t) -> !t
  %s = plan.launch @hungry_sum(%a) : (!t) -> !s
  plan.write @out, %s : !s
  plan.return
}
