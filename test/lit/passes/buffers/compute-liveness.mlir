// RUN: berth-opt %s --split-input-file --compute-liveness --verify-diagnostics | FileCheck %s

!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>
plan.binding @input input : !t
plan.binding @output output : !t
plan.routine @map : (!t) -> !t calls "map" with "S" [] views [#all, #all]
    {overwrites = array<i64: 0>}

// Launches count from 0, and nothing else counts. Launch 0 writes a, and 2 reads it last; nothing
// reads b.
// CHECK-LABEL: plan.entry @buffer_lives_from_its_write_to_its_last_read
// CHECK:       plan.alloc 128 live [0, 3]
// CHECK-NEXT:  plan.alloc 128 live [1, 2]
plan.entry @buffer_lives_from_its_write_to_its_last_read train {
  %x = plan.read @input : !t
  %home = plan.bound @output
  %forA = plan.alloc 128
  %forB = plan.alloc 128
  %a = plan.launch @map(%x) into (%forA) : (!t) -> !t
  %b = plan.launch @map(%a) into (%forB) : (!t) -> !t
  plan.boundary
  %c = plan.launch @map(%a) into (%home) : (!t) -> !t
  %d = plan.launch @map(%c) into (%home) : (!t) -> !t
  plan.write @output, %d : !t
  plan.return
}

// It holds a in launches 0 and 1, and then b until launch 2.
// CHECK-LABEL: plan.entry @reused_buffer_lives_for_all_its_tensors
// CHECK:       plan.alloc 128 live [0, 3]
// CHECK-NEXT:  plan.alloc 128 live [2, 3]
plan.entry @reused_buffer_lives_for_all_its_tensors train {
  %x = plan.read @input : !t
  %shared = plan.alloc 128
  %forC = plan.alloc 128
  %a = plan.launch @map(%x) into (%shared) : (!t) -> !t
  %b = plan.launch @map(%a) into (%shared) : (!t) -> !t
  %c = plan.launch @map(%b) into (%forC) : (!t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @workspace_lives_for_one_launch
// CHECK:       plan.alloc 512 live [1, 2]
// CHECK-NEXT:  plan.alloc 128 live [0, 3]
plan.entry @workspace_lives_for_one_launch train {
  %x = plan.read @input : !t
  %scratch = plan.alloc 512
  %shared = plan.alloc 128
  %a = plan.launch @map(%x) into (%shared) : (!t) -> !t
  %b = plan.launch @map(%a) into (%shared) using %scratch : (!t) -> !t
  %c = plan.launch @map(%b) into (%shared) : (!t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @unused_buffer_is_never_live
// CHECK-NEXT:  plan.alloc 128 live [0, 0]
plan.entry @unused_buffer_is_never_live train {
  %unused = plan.alloc 128
  plan.return
}

// -----

!t = tensor<32xf32>
plan.routine @make : () -> !t calls "make" with "S" [] views [#plan.view<[32] by [1] at 0>]
plan.entry @buffers_come_first train {
  // expected-error @below {{compute-liveness cannot take this plan.launch: it needs buffers}}
  %a = plan.launch @make() : () -> !t
  plan.return
}
