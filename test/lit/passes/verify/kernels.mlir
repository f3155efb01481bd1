// RUN: berth-opt %s --verify-plan --verify-diagnostics

// Each broken kernel has one fault, and follows its good twin.
!m = tensor<8x4xf32>
#rows = #plan.view<[8, 4] by [4, 1] at 0>
#columns = #plan.view<[8, 4] by [1, 8] at 0>

module attributes {plan.alignment = 64} {
// The last element read is 7 * 4 + 3 + 0 = 31.
plan.fused @copy : (!m) -> !m rows [8] lanes [4] {
  %x = plan.load 0 by [4, 1] at 0 : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.fused @load_past_the_end : (!m) -> !m rows [8] lanes [4] {
  // expected-error @below {{reaches elements 1 to 32 of 'tensor<8x4xf32>', which has 32}}
  %x = plan.load 0 by [4, 1] at 1 : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.fused @guarded_load : (!m) -> !m rows [8] lanes [4] {
  %lane = plan.index by [0, 1] at 0
  %last = arith.constant 3 : i64
  %inside = arith.cmpi slt, %lane, %last : i64
  %x = plan.load 0 by [4, 1] at 1 if %inside : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.fused @reversed : (!m) -> !m rows [8] lanes [4] {
  %x = plan.load 0 by [4, -1] at 3 : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.fused @load_before_the_start : (!m) -> !m rows [8] lanes [4] {
  // expected-error @below {{reaches elements -1 to 30}}
  %x = plan.load 0 by [4, -1] at 2 : f32
  plan.store %x to 0 by [4, 1] : f32
}

// 4 * 2^62 is 0 in 64 bits.
plan.fused @stride_wraps_round : (!m) -> tensor<5xf32> rows [5] lanes [] {
  // expected-error @below {{reaches far outside}}
  %x = plan.load 0 by [4611686018427387904] at 0 : f32
  plan.store %x to 0 by [1] : f32
}

plan.fused @row_sums : (!m) -> tensor<8xf32> rows [8] lanes [4] {
  %x = plan.load 0 by [4, 1] at 0 : f32
  %sum = plan.reduce sum %x : f32
  plan.store %sum to 0 by [1, 0] : f32
}

plan.fused @store_past_the_end : (!m) -> tensor<8xf32> rows [8] lanes [4] {
  %x = plan.load 0 by [4, 1] at 0 : f32
  // expected-error @below {{reaches elements 0 to 10 of 'tensor<8xf32>', which has 8}}
  plan.store %x to 0 by [1, 1] : f32
}

plan.fused @store_leaves_gaps : (!m) -> !m rows [8] lanes [4] {
  %x = plan.load 0 by [4, 1] at 0 : f32
  // expected-error @below {{does not set each of the 32 elements of 'tensor<8x4xf32>' once}}
  plan.store %x to 0 by [4, 0] : f32
}

// expected-error @below {{has 0 stores to result 1, not 1}}
plan.fused @result_forgotten : (!m) -> (!m, !m) rows [8] lanes [4] {
  %x = plan.load 0 by [4, 1] at 0 : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.routine @transposes : (!m) -> !m calls "f" with "S" [] views [#rows, f32, #columns]

// expected-error @below {{reaches elements 0 to 38}}
plan.routine @view_past_the_end : (!m) -> !m calls "f" with "S" []
    views [#plan.view<[8, 4] by [5, 1] at 0>, f32, #columns]

// expected-error @below {{does not set each of the 32 elements}}
plan.routine @result_half_set : (!m) -> !m calls "f" with "S" []
    views [#rows, #plan.view<[4, 4] by [4, 1] at 0>]

plan.routine @accumulates : (!m) -> !m calls "f" with "S" [] views [#rows, #rows]
    {overwrites = array<i64: 0>}

// expected-error @below {{claims to overwrite operand 0, but views it otherwise than its result}}
plan.routine @transposes_in_place : (!m) -> !m calls "f" with "S" [] views [#rows, #columns]
    {overwrites = array<i64: 0>}

// A generated kernel may work in place if each lane reads only the element that it replaces.
plan.binding @w trainable : !m
plan.fused @transpose : (!m) -> !m rows [8] lanes [4] {
  %x = plan.load 0 by [1, 8] at 0 : f32
  plan.store %x to 0 by [4, 1] : f32
}

plan.entry @copy_in_place train attributes {arena_bytes = 0} {
  %w = plan.read @w : !m
  %home = plan.bound @w
  %new = plan.launch @copy(%w) into (%home) : (!m) -> !m
  plan.write @w, %new : !m
  plan.return
}

plan.entry @transpose_in_place train attributes {arena_bytes = 0} {
  %w = plan.read @w : !m
  %home = plan.bound @w
  // expected-error @below {{puts result 0 in bytes [0, 128) of @w, over operand 0}}
  %new = plan.launch @transpose(%w) into (%home) : (!m) -> !m
  plan.write @w, %new : !m
  plan.return
}
}
