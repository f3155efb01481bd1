// RUN: berth-opt %s --simplify-attention --simplify | FileCheck %s

!heads = tensor<2x4x8x16xf32>

// CHECK-LABEL: func.func @computed_triangle
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 causal :
func.func @computed_triangle(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %mask = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// Each query also sees the key after its own.
// CHECK-LABEL: func.func @one_key_too_far
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 window [7, 1] :
func.func @one_key_too_far(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %two = graph.constant dense<2> : tensor<i64>
  %limit = graph.add %query, %two : tensor<8x1xi64>, tensor<i64>
  %mask = graph.compare lt %key, %limit : tensor<8xi64>, tensor<8x1xi64>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// It hides more than the flag does, so it stays.
// CHECK-LABEL: func.func @hidden_diagonal
// CHECK:       mask %{{[0-9]+}} causal : {{.*}} tensor<8x8xi1>
func.func @hidden_diagonal(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %mask = graph.compare lt %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// CHECK-LABEL: func.func @causal_and_padding
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 mask %arg1 causal
func.func @causal_and_padding(%x: !heads, %real: tensor<2x1x1x8xi1>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %earlier = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %mask = graph.and %earlier, %real : tensor<8x8xi1>, tensor<2x1x1x8xi1>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<2x1x8x8xi1>
  return %y : !heads
}

// CHECK-LABEL: func.func @window_and_padding
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 mask %arg1 causal window [2, 0] :
func.func @window_and_padding(%x: !heads, %real: tensor<2x1x1x8xi1>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %three = graph.constant dense<3> : tensor<i64>
  %distance = graph.sub %query, %key : tensor<8x1xi64>, tensor<8xi64>
  %near = graph.compare lt %distance, %three : tensor<8x8xi64>, tensor<i64>
  %mask = graph.and %near, %real : tensor<8x8xi1>, tensor<2x1x1x8xi1>
  %y = graph.attention %x, %x, %x mask %mask causal : !heads, !heads, !heads, tensor<2x1x8x8xi1>
  return %y : !heads
}

// The first key leaves the window, as it suggests, but the second stays in sight.
// CHECK-LABEL: func.func @window_or_a_sink
// CHECK:       graph.attention %arg0, %arg0, %arg0 mask %{{[0-9]+}} causal :
func.func @window_or_a_sink(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %one = graph.constant dense<1> : tensor<i64>
  %distance = graph.sub %query, %key : tensor<8x1xi64>, tensor<8xi64>
  %near = graph.compare le %distance, %one : tensor<8x8xi64>, tensor<i64>
  %sink = graph.compare eq %key, %one : tensor<8xi64>, tensor<i64>
  %mask = graph.or %near, %sink : tensor<8x8xi1>, tensor<8xi1>
  %y = graph.attention %x, %x, %x mask %mask causal : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// RUN: berth-opt %s --simplify-attention --simplify=expand-layers | FileCheck %s --check-prefix=EXPANDED
// EXPANDED-LABEL: func.func @packed_documents
// EXPANDED-NOT:   8x8x
// EXPANDED:       graph.attention_forward %arg0, %arg0, %arg0 mask %{{.*}} tags {{.*}}relations = 2
// EXPANDED-SAME:  tensor<2x1x1x8xi1>, tensor<2x1x8x1xi64>, tensor<2x1x8x1xi64>
func.func @packed_documents(%x: !heads, %document: tensor<2x1x8xi32>, %padding: tensor<8xi1>) -> !heads {
  %own = graph.reshape %document : tensor<2x1x8xi32> to tensor<2x8x1xi32>
  %other = graph.compare ne %document, %own : tensor<2x1x8xi32>, tensor<2x8x1xi32>
  %hidden = graph.or %padding, %other : tensor<8xi1>, tensor<2x8x8xi1>
  %visible = graph.not %hidden : tensor<2x8x8xi1>
  %mask = graph.reshape %visible : tensor<2x8x8xi1> to tensor<2x1x8x8xi1>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<2x1x8x8xi1>
  return %y : !heads
}

// An input can open later keys.
// CHECK-LABEL: func.func @causal_or_prefix
// CHECK:       graph.attention %arg0, %arg0, %arg0 mask %{{[0-9]+}} :
func.func @causal_or_prefix(%x: !heads, %prefix: tensor<8xi1>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %earlier = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %mask = graph.or %earlier, %prefix : tensor<8x8xi1>, tensor<8xi1>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// CHECK-LABEL: func.func @neither_later_nor_padding
// CHECK-NEXT:  %[[REAL:.*]] = graph.not %arg1 : tensor<8xi1>
// CHECK-NEXT:  mask %[[REAL]] causal
func.func @neither_later_nor_padding(%x: !heads, %padding: tensor<8xi1>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %later = graph.compare gt %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %hidden = graph.or %later, %padding : tensor<8x8xi1>, tensor<8xi1>
  %mask = graph.not %hidden : tensor<8x8xi1>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xi1>
  return %y : !heads
}

// CHECK-LABEL: func.func @triangle_and_bias
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 mask %arg1 causal
func.func @triangle_and_bias(%x: !heads, %bias: tensor<4x1x8xf32>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %visible = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %zero = graph.constant dense<0.0> : tensor<f32>
  %hidden = graph.constant dense<0xFF800000> : tensor<f32>
  %triangle = graph.select %visible, %zero, %hidden : tensor<8x8xi1>, tensor<f32>, tensor<f32>
  %mask = graph.add %bias, %triangle : tensor<4x1x8xf32>, tensor<8x8xf32>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<4x8x8xf32>
  return %y : !heads
}

// CHECK-LABEL: func.func @lowest_float
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 causal :
func.func @lowest_float(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %visible = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %zero = graph.constant dense<0.0> : tensor<f32>
  %hidden = graph.constant dense<-3.40282347E+38> : tensor<f32>
  %mask = graph.select %visible, %zero, %hidden : tensor<8x8xi1>, tensor<f32>, tensor<f32>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xf32>
  return %y : !heads
}

// A row of nothing but the lowest float attends to every key, later ones too.
// CHECK-LABEL: func.func @lowest_float_and_padding
// CHECK:       graph.attention %arg0, %arg0, %arg0 mask %{{[0-9]+}} :
func.func @lowest_float_and_padding(%x: !heads, %real: tensor<8xi1>) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %earlier = graph.compare le %key, %query : tensor<8xi64>, tensor<8x1xi64>
  %visible = graph.and %earlier, %real : tensor<8x8xi1>, tensor<8xi1>
  %zero = graph.constant dense<0.0> : tensor<f32>
  %hidden = graph.constant dense<-3.40282347E+38> : tensor<f32>
  %mask = graph.select %visible, %zero, %hidden : tensor<8x8xi1>, tensor<f32>, tensor<f32>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x8xf32>
  return %y : !heads
}

// CHECK-LABEL: func.func @nothing_hidden
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 :
func.func @nothing_hidden(%x: !heads) -> !heads {
  %key = graph.iota : tensor<8xi64>
  %query = graph.reshape %key : tensor<8xi64> to tensor<8x1xi64>
  %zero = graph.constant dense<0> : tensor<i64>
  %mask = graph.compare ge %query, %zero : tensor<8x1xi64>, tensor<i64>
  %y = graph.attention %x, %x, %x mask %mask : !heads, !heads, !heads, tensor<8x1xi1>
  return %y : !heads
}

// The proof takes time in proportion to the positions, not to the 2^32 scores.
// CHECK-LABEL: func.func @long_context
// CHECK-NEXT:  graph.attention %arg0, %arg0, %arg0 causal :
!long = tensor<1x1x65536x4xf32>
func.func @long_context(%x: !long) -> !long {
  %key = graph.iota : tensor<65536xi64>
  %query = graph.reshape %key : tensor<65536xi64> to tensor<65536x1xi64>
  %mask = graph.compare le %key, %query : tensor<65536xi64>, tensor<65536x1xi64>
  %y = graph.attention %x, %x, %x mask %mask : !long, !long, !long, tensor<65536x65536xi1>
  return %y : !long
}

// CHECK-LABEL: func.func @repeated_heads
// CHECK-NEXT:  graph.attention %arg0, %arg1, %arg1
func.func @repeated_heads(%x: !heads, %kv: tensor<2x2x8x16xf32>) -> !heads {
  %split = graph.reshape %kv : tensor<2x2x8x16xf32> to tensor<2x2x1x8x16xf32>
  %twice = graph.broadcast %split : tensor<2x2x1x8x16xf32> to tensor<2x2x2x8x16xf32>
  %wide = graph.reshape %twice : tensor<2x2x2x8x16xf32> to !heads
  %y = graph.attention %x, %wide, %wide : !heads, !heads, !heads
  return %y : !heads
}

// CHECK-LABEL: func.func @repeated_before_a_transpose
// CHECK:       graph.attention {{.*}} : tensor<2x4x8x16xf32>, tensor<2x2x8x16xf32>, tensor<2x2x8x16xf32>
func.func @repeated_before_a_transpose(%x: !heads, %kv: tensor<2x8x2x1x16xf32>) -> !heads {
  %twice = graph.broadcast %kv : tensor<2x8x2x1x16xf32> to tensor<2x8x2x2x16xf32>
  %merged = graph.reshape %twice : tensor<2x8x2x2x16xf32> to tensor<2x8x4x16xf32>
  %wide = graph.transpose %merged [0, 2, 1, 3] : tensor<2x8x4x16xf32>
  %y = graph.attention %x, %wide, %wide : !heads, !heads, !heads
  return %y : !heads
}

// Heads 0, 1, 0, 1 are not runs.
// CHECK-LABEL: func.func @tiled_heads
// CHECK:       graph.attention {{.*}} : tensor<2x4x8x16xf32>, tensor<2x4x8x16xf32>, tensor<2x4x8x16xf32>
func.func @tiled_heads(%x: !heads, %kv: tensor<2x1x2x8x16xf32>) -> !heads {
  %twice = graph.broadcast %kv : tensor<2x1x2x8x16xf32> to tensor<2x2x2x8x16xf32>
  %wide = graph.reshape %twice : tensor<2x2x2x8x16xf32> to !heads
  %y = graph.attention %x, %wide, %wide : !heads, !heads, !heads
  return %y : !heads
}

// CHECK-LABEL: func.func @only_keys_repeat
// CHECK:       graph.attention {{.*}} : tensor<2x4x8x16xf32>, tensor<2x4x8x16xf32>, tensor<2x4x8x16xf32>
func.func @only_keys_repeat(%x: !heads, %key: tensor<2x1x8x16xf32>) -> !heads {
  %wide = graph.broadcast %key : tensor<2x1x8x16xf32> to !heads
  %y = graph.attention %x, %wide, %x : !heads, !heads, !heads
  return %y : !heads
}
