// RUN: berth-opt %s --split-input-file --verify-plan --verify-diagnostics

// Each broken kernel follows its good twin, and is right at the bounds.
#n = #bounded.size<n[8]>
#m = #bounded.size<m[0, 4]>
!vector = !bounded.tensor<#n x f32>
!matrix = !bounded.tensor<#n x #m x f32>

module attributes {plan.alignment = 64, plan.sizes = #bounded.sizes<[#n, #m]>} {
plan.fused @copy : (!matrix) -> !matrix rows [#n] lanes [#m] {
  %x = plan.load 0 by [#m, 1] at 0 : f32
  plan.store %x to 0 by [#m, 1] : f32
}

plan.fused @load_by_the_bound : (!matrix) -> !matrix rows [#n] lanes [#m] {
  // expected-error @below {{reaches elements 0 to m + n * 4 - 5}}
  %x = plan.load 0 by [4, 1] at 0 : f32
  plan.store %x to 0 by [#m, 1] : f32
}

plan.fused @last : (!vector) -> tensor<1xf32> rows [1] lanes [] {
  %x = plan.load 0 by [0] at #n - 1 : f32
  plan.store %x to 0 by [1] : f32
}

plan.fused @last_at_the_bound : (!vector) -> tensor<1xf32> rows [1] lanes [] {
  // expected-error @below {{reaches elements 7 to 7}}
  %x = plan.load 0 by [0] at 7 : f32
  plan.store %x to 0 by [1] : f32
}

// No lane is read unless there is one.
plan.fused @first_of_each_row : (!matrix) -> !matrix rows [#n] lanes [#m] {
  %x = plan.load 0 by [#m, 0] at 0 : f32
  plan.store %x to 0 by [#m, 1] : f32
}

plan.fused @first_of_an_empty_row : (!matrix) -> !vector rows [#n] lanes [] {
  // expected-error @below {{reaches elements 0 to m * n - m}}
  %x = plan.load 0 by [#m] at 0 : f32
  plan.store %x to 0 by [1] : f32
}

plan.fused @fills_only_its_start : (!vector) -> tensor<8xf32> rows [#n] lanes [] {
  %x = plan.load 0 by [1] at 0 : f32
  // expected-error @below {{does not set each of the 8 elements}}
  plan.store %x to 0 by [1] : f32
}

plan.fused @steps_either_way : (!vector) -> !vector rows [#n] lanes [] {
  // expected-error @below {{takes n steps of n - 7, whose signs vary}}
  %x = plan.load 0 by [#n - 7] at 0 : f32
  plan.store %x to 0 by [1] : f32
}
}

// -----

!piece = !bounded.tensor<piece(n[8], 4, 0) x f32>
#piece = #plan.view<[piece(n[8], 4, 0)] by [1] at 0>
module attributes {plan.alignment = 64, plan.sizes = #bounded.sizes<[n[8]]>} {
plan.routine @make : () -> !piece calls "k" with "S" [] views [#piece]
plan.routine @use : (!piece) -> () calls "k" with "S" [] views [#piece]
plan.routine @counted : () -> !bounded.tensor<count[8] x f32> calls "k" with "S" []
    views [#plan.view<[count[8]] by [1] at 0>]

plan.entry @same_iteration evaluate attributes {arena_bytes = 64} {
  %buffer = plan.alloc 16 live [0, 2] at 0
  %piece = plan.launch @make() into (%buffer) {plan.iterations = array<i64: 1>} : () -> !piece
  plan.launch @use(%piece) {plan.iterations = array<i64: 1>} : (!piece) -> ()
  plan.return
}

plan.entry @another_iteration evaluate attributes {arena_bytes = 64} {
  %buffer = plan.alloc 16 live [0, 2] at 0
  %piece = plan.launch @make() into (%buffer) {plan.iterations = array<i64: 1>} : () -> !piece
  // expected-error @below {{of another iteration}}
  plan.launch @use(%piece) {plan.iterations = array<i64: 0>} : (!piece) -> ()
  plan.return
}

plan.entry @no_iteration evaluate attributes {arena_bytes = 64} {
  %buffer = plan.alloc 16 live [0, 1] at 0
  // expected-error @below {{has no value for the size piece(n[8], 4, 0)}}
  %piece = plan.launch @make() into (%buffer) : () -> !piece
  plan.return
}

plan.entry @no_count evaluate attributes {arena_bytes = 64} {
  %buffer = plan.alloc 32 live [0, 1] at 0
  // expected-error @below {{has no value for the size count[8]}}
  %some = plan.launch @counted() into (%buffer) : () -> !bounded.tensor<count[8] x f32>
  plan.return
}
}
