// Two saved tensors of 1024 bytes, a workspace of 4096 and a result of 64 make a peak of 6208.
// RUN: berth-opt %s --rematerialize=limit=6208 | not grep plan.redone
// RUN: berth-opt %s --rematerialize=limit=6207 | FileCheck %s --check-prefix=CHEAP
// RUN: berth-opt %s --rematerialize=limit=5183 | FileCheck %s --check-prefix=BOTH
// RUN: not berth-opt %s --rematerialize=limit=4159 2>&1 | FileCheck %s --check-prefix=NONE

// The peak that the pass promises is the arena that the plan gets.
// RUN: berth-opt %s --rematerialize=limit=4160 --assign-buffers --compute-liveness --pack-arena \
// RUN:   --verify-plan | FileCheck %s --check-prefix=ARENA

// RUN: not berth-opt %s --assign-buffers --rematerialize 2>&1 | FileCheck %s --check-prefix=LATE
// RUN: not berth-opt %s --assign-buffers --hoist-updates 2>&1 | FileCheck %s --check-prefix=LATE

// CHEAP-NOT: @costly({{.*}}) {plan.redone}
// CHEAP:     @cheap({{.*}}) {plan.redone}
// CHEAP-NOT: plan.redone
// BOTH-DAG:  @cheap({{.*}}) {plan.redone}
// BOTH-DAG:  @costly({{.*}}) {plan.redone}
// NONE:      error: no schedule of @train was found within 4159 bytes; the best needs 4160
// ARENA:     arena_bytes = 4160
// LATE:      error: {{rematerialize|hoist-updates}} cannot take this plan.alloc: it needs launches, after form-kernels

!t = tensor<256xf32>
!s = tensor<f32>
#t = #plan.view<[256] by [1] at 0>
#s = #plan.view<[] by [] at 0>

plan.binding @x input : !t
plan.binding @out output : !s
plan.routine @cheap : (!t) -> !t calls "k" with "S" [] views [#t, #t]
plan.routine @costly : (!t) -> !t calls "k" with "S" [] views [#t, #t] {flops = 1000000}
plan.routine @check : (!t, !t) -> () calls "k" with "S" [] views [#t, #t]
plan.routine @wide : (!t) -> !s calls "k" with "S" [] views [#t, #s] {workspace_bytes = 4096}
plan.routine @use : (!t, !t, !s) -> !s calls "k" with "S" [] views [#t, #t, #s, #s]

plan.entry @train train {
  %x = plan.read @x : !t
  %a = plan.launch @costly(%x) : (!t) -> !t
  %b = plan.launch @cheap(%x) : (!t) -> !t
  plan.launch @check(%a, %b) : (!t, !t) -> ()
  plan.boundary
  %s = plan.launch @wide(%x) : (!t) -> !s
  %r = plan.launch @use(%a, %b, %s) : (!t, !t, !s) -> !s
  plan.write @out, %r : !s
  plan.return
}
