// RUN: berth-opt %s --split-input-file --verify-plan --verify-diagnostics

// Each broken plan has one fault, and follows its good twin. A !t takes 128 bytes.
!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>

module attributes {plan.alignment = 64} {
plan.binding @weight trainable : !t
plan.binding @frozen frozen : !t
plan.binding @constant constant : !t
plan.binding @rate hyperparameter : !t
plan.binding @input input : !t
plan.binding @output output : !t
plan.binding @saved saved : tensor<256xi8>

plan.routine @map : (!t) -> !t calls "map" with "S" [] views [#all, #all]
    {overwrites = array<i64: 0>}
// A routine without results can fault.
plan.routine @check : (!t) -> () calls "check" with "S" [] views [#all]

plan.entry @update_after_last_read train attributes {arena_bytes = 128} {
  %w = plan.read @weight : !t
  %home = plan.bound @weight
  %a = plan.alloc 128 live [0, 1] at 0
  %dx = plan.launch @map(%w) into (%a) : (!t) -> !t
  %new = plan.launch @map(%w) into (%home) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

plan.entry @update_before_last_read train attributes {arena_bytes = 128} {
  // expected-note @below {{it comes from plan.read}}
  %w = plan.read @weight : !t
  %home = plan.bound @weight
  %a = plan.alloc 128 live [1, 2] at 0
  // expected-note @below {{launch 0 (@map) put 'tensor<32xf32>' in bytes [0, 128) of @weight}}
  %new = plan.launch @map(%w) into (%home) : (!t) -> !t
  // expected-error @below {{launch 1 (@map) needs operand 0, 'tensor<32xf32>', in bytes [0, 128) of @weight, but it has been overwritten}}
  %dx = plan.launch @map(%w) into (%a) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

// A read means the value at the start, wherever it stands.
plan.entry @read_stands_after_update train attributes {arena_bytes = 128} {
  %x = plan.read @input : !t
  %home = plan.bound @weight
  %a = plan.alloc 128 live [1, 2] at 0
  // expected-note @below {{launch 0 (@map) put}}
  %new = plan.launch @map(%x) into (%home) : (!t) -> !t
  // expected-note @below {{it comes from plan.read}}
  %w = plan.read @weight : !t
  // expected-error @below {{launch 1 (@map) needs operand 0}}
  %dx = plan.launch @map(%w) into (%a) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

plan.entry @output_holds_a_temporary_first train attributes {arena_bytes = 0, outputs = [@output]} {
  %x = plan.read @input : !t
  %home = plan.bound @output
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  %z = plan.launch @map(%y) into (%home) : (!t) -> !t
  plan.write @output, %z : !t
  plan.return
}

// A write means the value at the end, wherever it stands.
plan.entry @output_overwritten_later train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %home = plan.bound @output
  // expected-note @below {{it comes from launch 0}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  // expected-error @below {{plan.write needs its value, 'tensor<32xf32>', in bytes [0, 128) of @output, but it has been overwritten}}
  plan.write @output, %y : !t
  // expected-note @below {{launch 1 (@map) put}}
  %z = plan.launch @map(%y) into (%home) : (!t) -> !t
  plan.return
}

plan.entry @output_left_in_the_arena train attributes {arena_bytes = 128} {
  %x = plan.read @input : !t
  %a = plan.alloc 128 live [0, 1] at 0
  %y = plan.launch @map(%x) into (%a) : (!t) -> !t
  // expected-error @below {{needs its value in bytes [0, 128) of @output, but it is in bytes [0, 128) of the arena}}
  plan.write @output, %y : !t
  plan.return
}

plan.entry @output_never_copied train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  // expected-error @below {{needs its value in bytes [0, 128) of @output, but it is in bytes [0, 128) of @input}}
  plan.write @output, %x : !t
  plan.return
}

// expected-error @below {{never writes its output @output}}
plan.entry @output_forgotten train attributes {arena_bytes = 0, outputs = [@output]} {
  plan.return
}

plan.entry @weight_used_as_scratch train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %home = plan.bound @weight
  // expected-error @below {{launch 0 (@map) leaves bytes [0, 128) of @weight changed, and no plan.write says so}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.return
}

plan.entry @frozen_written train attributes {arena_bytes = 0} {
  %x = plan.read @frozen : !t
  %home = plan.bound @frozen
  // expected-error @below {{puts result 0 in bytes [0, 128) of @frozen, whose role is frozen}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.write @frozen, %y : !t
  plan.return
}

plan.entry @constant_written train attributes {arena_bytes = 0} {
  %x = plan.read @constant : !t
  %home = plan.bound @constant
  // expected-error @below {{whose role is constant}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.write @constant, %y : !t
  plan.return
}

plan.entry @hyperparameter_written train attributes {arena_bytes = 0} {
  %x = plan.read @rate : !t
  %home = plan.bound @rate
  // expected-error @below {{whose role is hyperparameter}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.write @rate, %y : !t
  plan.return
}

plan.entry @input_written train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %home = plan.bound @input
  // expected-error @below {{whose role is input}}
  %y = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.write @input, %y : !t
  plan.return
}

// An output is no state, so it may change before a check.
plan.entry @check_then_update train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %out = plan.bound @output
  %home = plan.bound @weight
  %y = plan.launch @map(%x) into (%out) : (!t) -> !t
  plan.launch @check(%x) : (!t) -> ()
  %new = plan.launch @map(%x) into (%home) : (!t) -> !t
  plan.write @output, %y : !t
  plan.write @weight, %new : !t
  plan.return
}

plan.entry @update_then_check train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %home = plan.bound @weight
  // expected-note @below {{launch 0 (@map) put}}
  %new = plan.launch @map(%x) into (%home) : (!t) -> !t
  // expected-error @below {{launch 1 (@check) can stop the step, but bytes [0, 128) of @weight have changed}}
  plan.launch @check(%x) : (!t) -> ()
  plan.write @weight, %new : !t
  plan.return
}

plan.entry @saved_side_by_side train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %first = plan.bound @saved
  %second = plan.bound @saved at 128
  %y = plan.launch @map(%x) into (%first) : (!t) -> !t
  %z = plan.launch @map(%x) into (%second) : (!t) -> !t
  plan.write @saved, %y : !t
  plan.write @saved at 128, %z : !t
  plan.return
}

plan.entry @saved_overlap train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %first = plan.bound @saved
  %second = plan.bound @saved at 64
  // expected-note @below {{it comes from launch 0}}
  %y = plan.launch @map(%x) into (%first) : (!t) -> !t
  // expected-note @below {{put 'tensor<32xf32>' in bytes [64, 192) of @saved}}
  %z = plan.launch @map(%x) into (%second) : (!t) -> !t
  // expected-error @below {{needs its value}}
  plan.write @saved, %y : !t
  plan.write @saved at 64, %z : !t
  plan.return
}

// Only the half of %y that %z does not replace is unaccounted for.
plan.entry @remnant_in_a_binding train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %first = plan.bound @saved
  %second = plan.bound @saved at 64
  // expected-error @below {{leaves bytes [0, 64) of @saved changed}}
  %y = plan.launch @map(%x) into (%first) : (!t) -> !t
  %z = plan.launch @map(%x) into (%second) : (!t) -> !t
  plan.write @saved at 64, %z : !t
  plan.return
}

plan.entry @past_the_binding train attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %tail = plan.bound @saved at 192
  // expected-error @below {{needs 128 bytes for result 0, but its buffer has 64}}
  %y = plan.launch @map(%x) into (%tail) : (!t) -> !t
  plan.return
}

plan.entry @misaligned_read train attributes {arena_bytes = 0} {
  // expected-error @below {{plan.read has offset 4, which is no multiple of 64}}
  %x = plan.read @saved at 4 : !t
  plan.return
}
}

// -----

// expected-error @below {{a plan needs a positive plan.alignment}}
module {
}
