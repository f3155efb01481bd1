// RUN: berth-opt %s --split-input-file --verify-diagnostics

// Malformed ops. Plans that are well formed but wrong are in ../verify.

// expected-error @below {{works on statically shaped tensors, not 'f32'}}
plan.routine @k : (f32) -> () calls "f" with "S" [] views [#plan.view<[1] by [1] at 0>]

// -----

// expected-error @below {{needs an element type, or a view with a stride for each size}}
plan.routine @k : (tensor<4xf32>) -> () calls "f" with "S" [] views [#plan.view<[4] by [1, 1] at 0>]

// -----

// expected-error @below {{has 0 views for 1 tensors}}
plan.routine @k : (tensor<4xf32>) -> () calls "f" with "S" [] views [f32]

// -----

plan.fused @k : (tensor<4xf32>) -> tensor<4xf32> rows [4] lanes [] {
  // expected-error @below {{has 2 strides for 1 loops}}
  %x = plan.load 0 by [1, 0] at 0 : f32
}

// -----

plan.fused @k : (tensor<4xf32>) -> tensor<4xf32> rows [4] lanes [] {
  // expected-error @below {{finds no tensor 1 of 'f32'}}
  %x = plan.load 1 by [1] at 0 : f32
}

// -----

plan.fused @k : (tensor<4xf32>) -> tensor<4xf32> rows [4] lanes [] {
  %i = plan.index by [1] at 0
  // expected-error @below {{finds no tensor 0 of 'i64'}}
  plan.store %i to 0 by [1] : i64
}

// -----

plan.entry @no_binding train {
  // expected-error @below {{finds no binding named @b}}
  %b = plan.bound @b
  plan.return
}

// -----

plan.binding @b buffer : tensor<4xf32>
plan.entry @read_past_the_end train {
  // expected-error @below {{puts 16 bytes at 4 in @b, which has 16}}
  %x = plan.read @b at 4 : tensor<4xf32>
  plan.return
}

// -----

plan.entry @no_kernel train {
  // expected-error @below {{finds no kernel named @k}}
  plan.launch @k() : () -> ()
  plan.return
}

// -----

plan.routine @k : () -> tensor<f32> calls "f" with "S" [] views [#plan.view<[1] by [1] at 0>]
plan.entry @wrong_signature train {
  // expected-error @below {{has type '() -> tensor<f64>', but @k has '() -> tensor<f32>'}}
  %x = plan.launch @k() : () -> tensor<f64>
  plan.return
}

// -----

plan.routine @k : () -> tensor<f32> calls "f" with "S" [] views [#plan.view<[1] by [1] at 0>]
plan.entry @too_many_buffers train {
  %a = plan.alloc 4
  // expected-error @below {{has 2 buffers for 1 results}}
  %x = plan.launch @k() into (%a, %a) : () -> tensor<f32>
  plan.return
}
