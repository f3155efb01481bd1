// RUN: berth-opt %s --assign-buffers | FileCheck %s

// The independent checker accepts every choice.
// RUN: berth-opt %s --assign-buffers --compute-liveness --pack-arena --verify-plan -o %t

// A !t takes 128 bytes.
!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>

plan.binding @input input : !t
plan.binding @output output : !t
plan.binding @other output : !t
plan.binding @weight trainable : !t

// Only @map and @add may overwrite an operand: their first.
plan.routine @map : (!t) -> !t calls "map" with "S" [] views [#all, #all]
    {overwrites = array<i64: 0>}
plan.routine @add : (!t, !t) -> !t calls "add" with "S" [] views [#all, #all, #all]
    {overwrites = array<i64: 0>}
plan.routine @mix : (!t) -> !t calls "mix" with "S" [] views [#all, #all]
plan.routine @sort : (!t) -> !t calls "sort" with "S" [] views [#all, #all] {workspace_bytes = 512}
plan.routine @check : (!t) -> () calls "check" with "S" [] views [#all]
plan.fused @fork : (!t) -> (!t, !t) rows [32] lanes [] {
  %x = plan.load 0 by [1] at 0 : f32
  plan.store %x to 0 by [1] : f32
  plan.store %x to 1 by [1] : f32
}
plan.fused @head : (!t) -> tensor<8xf32> rows [8] lanes [] {
  %x = plan.load 0 by [1] at 0 : f32
  plan.store %x to 0 by [1] : f32
}

// CHECK-LABEL: plan.entry @result_replaces_a_dying_operand
// CHECK:       %[[A:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @mix({{.*}}) into (%[[A]])
// CHECK-NEXT:  plan.launch @map({{.*}}) into (%[[A]])
// CHECK-NEXT:  plan.launch @map({{.*}}) into (%[[A]])
plan.entry @result_replaces_a_dying_operand train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b = plan.launch @map(%a) : (!t) -> !t
  %c = plan.launch @map(%b) : (!t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @operand_that_is_read_again_stays
// CHECK:       plan.launch @mix
// CHECK-NEXT:  %[[B:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @map({{.*}}) into (%[[B]])
plan.entry @operand_that_is_read_again_stays train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b = plan.launch @map(%a) : (!t) -> !t
  %c = plan.launch @mix(%a) : (!t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @operand_stays_unless_the_kernel_allows
// CHECK:       plan.launch @map
// CHECK-NEXT:  %[[B:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @mix({{.*}}) into (%[[B]])
plan.entry @operand_stays_unless_the_kernel_allows train {
  %x = plan.read @input : !t
  %a = plan.launch @map(%x) : (!t) -> !t
  %b = plan.launch @mix(%a) : (!t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @operand_given_twice_needs_leave_for_both
// CHECK:       plan.launch @mix
// CHECK-NEXT:  %[[B:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @add({{.*}}) into (%[[B]])
plan.entry @operand_given_twice_needs_leave_for_both train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b = plan.launch @add(%a, %a) : (!t, !t) -> !t
  plan.return
}

// CHECK-LABEL: plan.entry @only_one_result_takes_a_dying_operand
// CHECK:       %[[A:.*]] = plan.alloc 128
// CHECK:       %[[B:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @fork({{.*}}) into (%[[A]], %[[B]])
plan.entry @only_one_result_takes_a_dying_operand train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b:2 = plan.launch @fork(%a) : (!t) -> (!t, !t)
  plan.return
}

// In the operand's buffer, 32 bytes would hold 128 for as long as they live.
// CHECK-LABEL: plan.entry @smaller_result_has_its_own_buffer
// CHECK:       %[[B:.*]] = plan.alloc 32
// CHECK-NEXT:  plan.launch @head({{.*}}) into (%[[B]])
plan.entry @smaller_result_has_its_own_buffer train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b = plan.launch @head(%a) : (!t) -> tensor<8xf32>
  plan.return
}

// CHECK-LABEL: plan.entry @workspace_is_in_the_arena
// CHECK:       %[[SCRATCH:.*]] = plan.alloc 512
// CHECK-NEXT:  plan.launch @sort({{.*}} using %[[SCRATCH]]
plan.entry @workspace_is_in_the_arena train {
  %x = plan.read @input : !t
  %a = plan.launch @sort(%x) : (!t) -> !t
  plan.return
}

// The last launch may not take the output's memory, although it is the last to read it.
// CHECK-LABEL: plan.entry @output_is_computed_into_its_binding
// CHECK:       %[[HOME:.*]] = plan.bound @output
// CHECK-NEXT:  plan.launch @mix({{.*}}) into (%[[HOME]])
// CHECK-NEXT:  %[[B:.*]] = plan.alloc 128
// CHECK-NEXT:  plan.launch @map({{.*}}) into (%[[B]])
plan.entry @output_is_computed_into_its_binding train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %b = plan.launch @map(%a) : (!t) -> !t
  plan.write @output, %a : !t
  plan.return
}

// CHECK-LABEL: plan.entry @second_binding_of_a_value_gets_a_copy
// CHECK:       plan.bound @output
// CHECK-NEXT:  %[[A:.*]] = plan.launch @mix
// CHECK:       %[[HOME:.*]] = plan.bound @other
// CHECK-NEXT:  plan.launch @copy{{.*}}(%[[A]]) into (%[[HOME]])
plan.entry @second_binding_of_a_value_gets_a_copy train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  plan.write @output, %a : !t
  plan.write @other, %a : !t
  plan.return
}

// CHECK-LABEL: plan.entry @update_after_the_last_read_is_in_place
// CHECK:       %[[HOME:.*]] = plan.bound @weight
// CHECK-NEXT:  plan.launch @map({{.*}}) into (%[[HOME]])
// CHECK-NOT:   @copy
plan.entry @update_after_the_last_read_is_in_place train {
  %w = plan.read @weight : !t
  %dx = plan.launch @mix(%w) : (!t) -> !t
  %new = plan.launch @map(%w) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

// CHECK-LABEL: plan.entry @update_before_the_last_read_is_copied_at_the_end
// CHECK:       %[[NEW:.*]] = plan.launch @map
// CHECK:       plan.launch @mix
// CHECK-NEXT:  %[[HOME:.*]] = plan.bound @weight
// CHECK-NEXT:  plan.launch @copy{{.*}}(%[[NEW]]) into (%[[HOME]])
plan.entry @update_before_the_last_read_is_copied_at_the_end train {
  %w = plan.read @weight : !t
  %new = plan.launch @map(%w) : (!t) -> !t
  %dx = plan.launch @mix(%w) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

// CHECK-LABEL: plan.entry @update_that_cannot_be_in_place_is_copied
// CHECK:       %[[NEW:.*]] = plan.launch @mix
// CHECK-NEXT:  plan.bound @weight
// CHECK-NEXT:  plan.launch @copy{{.*}}(%[[NEW]])
plan.entry @update_that_cannot_be_in_place_is_copied train {
  %w = plan.read @weight : !t
  %new = plan.launch @mix(%w) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.return
}

// The old weight is itself an output, and the update must wait for that copy.
// CHECK-LABEL: plan.entry @old_value_is_copied_out_before_its_update
// CHECK:       plan.bound @output
// CHECK:       plan.bound @weight
plan.entry @old_value_is_copied_out_before_its_update train {
  %w = plan.read @weight : !t
  %new = plan.launch @map(%w) : (!t) -> !t
  plan.write @weight, %new : !t
  plan.write @output, %w : !t
  plan.return
}

// A step that stops must leave state as it was. It promises nothing about outputs.
// CHECK-LABEL: plan.entry @state_waits_for_the_last_check
// CHECK:       plan.bound @output
// CHECK:       plan.launch @check
// CHECK:       plan.bound @weight
// CHECK-NEXT:  plan.launch @copy
plan.entry @state_waits_for_the_last_check train {
  %x = plan.read @input : !t
  %a = plan.launch @mix(%x) : (!t) -> !t
  %new = plan.launch @map(%x) : (!t) -> !t
  plan.launch @check(%x) : (!t) -> ()
  plan.write @output, %a : !t
  plan.write @weight, %new : !t
  plan.return
}
