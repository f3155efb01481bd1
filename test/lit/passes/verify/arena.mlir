// RUN: berth-opt %s --verify-plan --verify-diagnostics

// Each broken plan has one fault, and follows its good twin. A !t takes 128 bytes.
!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>

module attributes {plan.alignment = 64} {
plan.routine @make : () -> !t calls "make" with "S" [] views [#all]
plan.routine @make_two : () -> (!t, !t) calls "make" with "S" [] views [#all, #all]
plan.routine @map : (!t) -> !t calls "map" with "S" [] views [#all, #all]
plan.routine @map_in_place : (!t) -> !t calls "map" with "S" [] views [#all, #all]
    {overwrites = array<i64: 0>}
plan.routine @map_with_scratch : (!t) -> !t calls "map" with "S" [] views [#all, #all]
    {overwrites = array<i64: 0>, workspace_bytes = 64}
plan.routine @use : (!t) -> () calls "use" with "S" [] views [#all]

plan.entry @neighbours train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 3] at 0
  %b = plan.alloc 128 live [1, 2] at 128
  %x = plan.launch @make() into (%a) : () -> !t
  %y = plan.launch @make() into (%b) : () -> !t
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @overlap train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 3] at 0
  %b = plan.alloc 128 live [1, 2] at 64
  // expected-note @below {{it comes from launch 0 (@make)}}
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-note @below {{launch 1 (@make) put 'tensor<32xf32>' in bytes [64, 192) of the arena}}
  %y = plan.launch @make() into (%b) : () -> !t
  // expected-error @below {{invalid plan for @overlap: launch 2 (@use) needs operand 0, 'tensor<32xf32>', in bytes [0, 128) of the arena, but it has been overwritten}}
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @reuse_after_last_read train attributes {arena_bytes = 128} {
  %a = plan.alloc 128 live [0, 2] at 0
  %b = plan.alloc 128 live [2, 3] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  plan.launch @use(%x) : (!t) -> ()
  %y = plan.launch @make() into (%b) : () -> !t
  plan.return
}

// The planner believes %x dead after launch 0. No byte is harmed, but the report would be wrong.
plan.entry @live_range_ends_early train attributes {arena_bytes = 128} {
  // expected-note @below {{the buffer is bytes [0, 128) of the arena}}
  %a = plan.alloc 128 live [0, 1] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{launch 1 (@use) uses a buffer outside its live range [0, 1)}}
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @live_range_starts_late train attributes {arena_bytes = 128} {
  // expected-note @below {{the buffer is}}
  %a = plan.alloc 128 live [1, 2] at 0
  // expected-error @below {{launch 0 (@make) uses a buffer outside its live range [1, 2)}}
  %x = plan.launch @make() into (%a) : () -> !t
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @in_place train attributes {arena_bytes = 128} {
  %a = plan.alloc 128 live [0, 3] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  %y = plan.launch @map_in_place(%x) into (%a) : (!t) -> !t
  plan.launch @use(%y) : (!t) -> ()
  plan.return
}

plan.entry @in_place_not_allowed train attributes {arena_bytes = 128} {
  %a = plan.alloc 128 live [0, 2] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{launch 1 (@map) puts result 0 in bytes [0, 128) of the arena, over operand 0 in bytes [0, 128) of the arena}}
  %y = plan.launch @map(%x) into (%a) : (!t) -> !t
  plan.return
}

plan.entry @in_place_but_shifted train attributes {arena_bytes = 192} {
  %a = plan.alloc 128 live [0, 2] at 0
  %b = plan.alloc 128 live [1, 2] at 64
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{puts result 0 in bytes [64, 192) of the arena, over operand 0 in bytes [0, 128)}}
  %y = plan.launch @map_in_place(%x) into (%b) : (!t) -> !t
  plan.return
}

plan.entry @in_place_but_still_needed train attributes {arena_bytes = 128} {
  %a = plan.alloc 128 live [0, 3] at 0
  // expected-note @below {{it comes from launch 0}}
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-note @below {{launch 1 (@map_in_place) put}}
  %y = plan.launch @map_in_place(%x) into (%a) : (!t) -> !t
  // expected-error @below {{launch 2 (@use) needs operand 0}}
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @results_apart train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 1] at 0
  %b = plan.alloc 128 live [0, 1] at 128
  %x, %y = plan.launch @make_two() into (%a, %b) : () -> (!t, !t)
  plan.return
}

plan.entry @results_overlap train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 1] at 0
  %b = plan.alloc 128 live [0, 1] at 64
  // expected-error @below {{puts result 1 in bytes [64, 192) of the arena, over result 0 in bytes [0, 128)}}
  %x, %y = plan.launch @make_two() into (%a, %b) : () -> (!t, !t)
  plan.return
}

plan.entry @workspace_apart train attributes {arena_bytes = 192} {
  %a = plan.alloc 128 live [0, 2] at 0
  %w = plan.alloc 64 live [1, 2] at 128
  %x = plan.launch @make() into (%a) : () -> !t
  %y = plan.launch @map_with_scratch(%x) into (%a) using %w : (!t) -> !t
  plan.return
}

plan.entry @workspace_missing train attributes {arena_bytes = 192} {
  %a = plan.alloc 128 live [0, 2] at 0
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{has no buffer for its workspace}}
  %y = plan.launch @map_with_scratch(%x) into (%a) : (!t) -> !t
  plan.return
}

plan.entry @workspace_too_small train attributes {arena_bytes = 192} {
  %a = plan.alloc 128 live [0, 2] at 0
  %w = plan.alloc 63 live [1, 2] at 128
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{needs 64 bytes for its workspace, but its buffer has 63}}
  %y = plan.launch @map_with_scratch(%x) into (%a) using %w : (!t) -> !t
  plan.return
}

// Leave to overwrite an operand is for the result alone.
plan.entry @workspace_over_operand train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 2] at 0
  %b = plan.alloc 128 live [1, 2] at 128
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{puts its workspace in bytes [0, 64) of the arena, over operand 0}}
  %y = plan.launch @map_with_scratch(%x) into (%b) using %a : (!t) -> !t
  plan.return
}

plan.entry @workspace_over_result train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 2] at 0
  %b = plan.alloc 128 live [1, 2] at 128
  %x = plan.launch @make() into (%a) : () -> !t
  // expected-error @below {{puts its workspace in bytes [128, 192) of the arena, over result 0}}
  %y = plan.launch @map_with_scratch(%x) into (%b) using %b : (!t) -> !t
  plan.return
}

plan.entry @workspace_over_bystander train attributes {arena_bytes = 256} {
  %a = plan.alloc 128 live [0, 4] at 0
  %b = plan.alloc 128 live [1, 3] at 128
  %w = plan.alloc 64 live [2, 3] at 64
  // expected-note @below {{it comes from launch 0}}
  %kept = plan.launch @make() into (%a) : () -> !t
  %x = plan.launch @make() into (%b) : () -> !t
  // expected-note @below {{launch 2 (@map_with_scratch) put scratch data in bytes [64, 128) of the arena}}
  %y = plan.launch @map_with_scratch(%x) into (%b) using %w : (!t) -> !t
  // expected-error @below {{launch 3 (@use) needs operand 0}}
  plan.launch @use(%kept) : (!t) -> ()
  plan.return
}

plan.entry @no_buffer train attributes {arena_bytes = 0} {
  // expected-error @below {{launch 0 (@make) has no buffer for result 0}}
  %x = plan.launch @make() : () -> !t
  plan.return
}

plan.entry @buffer_too_small train attributes {arena_bytes = 128} {
  %a = plan.alloc 127 live [0, 1] at 0
  // expected-error @below {{needs 128 bytes for result 0, but its buffer has 127}}
  %x = plan.launch @make() into (%a) : () -> !t
  plan.return
}

plan.entry @misaligned train attributes {arena_bytes = 256} {
  // expected-error @below {{plan.alloc has offset 32, which is no multiple of 64}}
  %a = plan.alloc 128 live [0, 1] at 32
  plan.return
}

plan.entry @past_four_gibibytes train attributes {arena_bytes = 4294967424} {
  %a = plan.alloc 128 live [0, 3] at 0
  %b = plan.alloc 128 live [1, 2] at 4294967296
  %x = plan.launch @make() into (%a) : () -> !t
  %y = plan.launch @make() into (%b) : () -> !t
  plan.launch @use(%x) : (!t) -> ()
  plan.return
}

plan.entry @past_the_arena train attributes {arena_bytes = 191} {
  // expected-error @below {{puts 128 bytes at 64 in an arena of 191}}
  %a = plan.alloc 128 live [0, 1] at 64
  plan.return
}

plan.entry @before_the_arena train attributes {arena_bytes = 128} {
  // expected-error @below {{puts 128 bytes at -64 in an arena of 128}}
  %a = plan.alloc 128 live [0, 1] at -64
  plan.return
}

plan.entry @not_packed train attributes {arena_bytes = 128} {
  // expected-error @below {{needs an offset and a live range}}
  %a = plan.alloc 128 live [0, 1]
  plan.return
}

// expected-error @below {{needs a size in arena_bytes}}
plan.entry @no_arena train {
  plan.return
}

// expected-error @below {{'func.func' op has no place in a plan}}
func.func @not_bound(%x: !t) {
  return
}

plan.entry @not_lowered train attributes {arena_bytes = 0} {
  // expected-error @below {{'graph.iota' op has no place in an entry}}
  %x = graph.iota : tensor<4xi64>
  plan.return
}

// expected-error @below {{'graph.buffer' op has no place in a plan}}
graph.buffer @not_a_binding : !t
}
