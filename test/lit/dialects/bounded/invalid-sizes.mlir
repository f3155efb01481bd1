// RUN: berth-opt %s --split-input-file --verify-diagnostics

// expected-error @below {{the size 'batch' needs its bound wherever it is named, as in batch[512]}}
func.func private @f(!bounded.tensor<batch x f32>)

// -----

// expected-error @below {{no size lies from 8 to 2}}
func.func private @f(!bounded.tensor<batch[8, 2] x f32>)

// -----

// expected-error @below {{no size lies from 1 to 0}}
func.func private @f(!bounded.tensor<batch[0] x f32>)

// -----

// expected-error @below {{expected a number from 0 to 2^48}}
func.func private @f(!bounded.tensor<batch[-1, 2] x f32>)

// -----

// expected-error @below {{expected a number from 0 to 2^48}}
func.func private @f(!bounded.tensor<batch[9223372036854775807] x f32>)

// -----

// expected-error @below {{expected a number from 1 to 2^48}}
func.func private @f(!bounded.tensor<batch[8] floordiv 0 x f32>)

// -----

// expected-error @below {{expected integer value}}
func.func private @f(!bounded.tensor<8 floordiv batch[8] x f32>)

// -----

// expected-error @below {{the size batch - 2 can be negative}}
func.func private @f(!bounded.tensor<batch[8] - 2 x f32>)

// -----

// expected-error @below {{expected a size, such as 64 or batch[8]}}
func.func private @f(!bounded.tensor<? x f32>)

// -----

// expected-error @below {{expected a size, such as 64 or batch[8]}}
func.func private @f(!bounded.tensor<"batch" x f32>)

// -----

// expected-error @below {{expected a size or a type of elements}}
func.func private @f(!bounded.tensor<batch[8] x tensor<f32>>)

// -----

// expected-error @below {{expected 'x' in dimension list}}
func.func private @f(!bounded.tensor<batch[8] f32>)

// -----

// expected-error @below {{this size is too large}}
func.func private @f(!bounded.tensor<a[16777216] * b[16777216] * 2 x f32>)

// -----

// expected-error @below {{this size is too large}}
func.func private @f(!bounded.tensor<a[8] + 9223372036854775807 x f32>)

// -----

// expected-error @below {{this size is too large}}
func.func private @f(!bounded.tensor<9223372036854775807 + 9223372036854775807 + 4 x a[8] x f32>)

// -----

// expected-error @below {{has too many terms}}
func.func private @f(!bounded.tensor<a[2] * a[2] * a[2] * a[2] * a[2] * a[2] * a[2] * a[2] * a[2] x f32>)

// -----

#sum = #bounded.size<a[2] + b[2] + c[2] + d[2] + e[2]>
// expected-error @below {{has too many terms}}
func.func private @f(!bounded.tensor<#sum * #sum * #sum * #sum x f32>)

// -----

// Each line would be written out four times as long as the last.
#a = #bounded.size<piece(n[8] + m[8], n[8] + m[8], 0)>
#b = #bounded.size<piece(piece(#a, #a + 1, 0), piece(#a, #a + 1, 0) + 1, 0)>
#c = #bounded.size<piece(piece(#b, #b + 1, 0), piece(#b, #b + 1, 0) + 1, 0)>
#d = #bounded.size<piece(piece(#c, #c + 1, 0), piece(#c, #c + 1, 0) + 1, 0)>
// expected-error @below {{too large}}
#e = #bounded.size<piece(#d, #d + 1, 0)>
