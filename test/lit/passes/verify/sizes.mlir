// RUN: berth-opt %s --verify-plan --verify-diagnostics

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
