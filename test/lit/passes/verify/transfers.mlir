// RUN: berth-opt %s --verify-plan --verify-diagnostics

!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>

module attributes {plan.alignment = 64} {
plan.routine @make : () -> !t calls "make" with "S" [] views [#all]
plan.routine @use : (!t) -> () calls "use" with "S" [] views [#all]
plan.transfer @store store file : (!t) -> !t
plan.transfer @fetch fetch file : (!t) -> !t
plan.transfer @wait wait file : (!t, !t) -> ()

plan.entry @spilled train attributes {arena_bytes = 128, spill_bytes = 128} {
  %a = plan.alloc 128 live [0, 3] at 0
  %far = plan.alloc 128 away live [1, 5] at 0
  %b = plan.alloc 128 live [3, 6] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  %stored = plan.launch @store(%x) into (%far) : (!t) -> !t
  plan.launch @wait(%x, %stored) : (!t, !t) -> ()
  %copy = plan.launch @fetch(%stored) into (%b) : (!t) -> !t
  plan.launch @wait(%stored, %copy) : (!t, !t) -> ()
  plan.launch @use(%copy) : (!t) -> ()
  plan.return
}

plan.entry @read_too_soon train attributes {arena_bytes = 128, spill_bytes = 128} {
  %a = plan.alloc 128 live [0, 3] at 0
  %far = plan.alloc 128 away live [1, 6] at 0
  %b = plan.alloc 128 live [3, 6] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  %stored = plan.launch @store(%x) into (%far) : (!t) -> !t
  plan.launch @wait(%x, %stored) : (!t, !t) -> ()
  %copy = plan.launch @fetch(%stored) into (%b) : (!t) -> !t
  // expected-error @below {{reads operand 0 before the wait for its transfer}}
  plan.launch @use(%copy) : (!t) -> ()
  plan.launch @wait(%stored, %copy) : (!t, !t) -> ()
  plan.return
}

plan.entry @source_reused_too_soon train attributes {arena_bytes = 128, spill_bytes = 128} {
  %a = plan.alloc 128 live [0, 4] at 0
  %far = plan.alloc 128 away live [1, 4] at 0
  %b = plan.alloc 128 live [2, 3] at 0
  // expected-note @below {{it comes from launch 0}}
  %x = plan.launch @make() into (%a) : () -> !t
  %stored = plan.launch @store(%x) into (%far) : (!t) -> !t
  // expected-note @below {{launch 2 (@make) put}}
  %y = plan.launch @make() into (%b) : () -> !t
  // expected-error @below {{but it has been overwritten}}
  plan.launch @wait(%x, %stored) : (!t, !t) -> ()
  plan.return
}

plan.entry @never_ends train attributes {arena_bytes = 128, spill_bytes = 128} {
  %a = plan.alloc 128 live [0, 2] at 0
  %far = plan.alloc 128 away live [1, 2] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{starts a transfer that nothing waits for}}
  %stored = plan.launch @store(%x) into (%far) : (!t) -> !t
  plan.return
}
}
