// RUN: berth-opt %s | berth-opt | FileCheck %s
// RUN: berth-opt %s --mlir-print-op-generic | berth-opt | FileCheck %s

// Every op parses and prints. Each result is returned, so that its inferred type is checked too.

!v = tensor<4xf32>
!m = tensor<8x4xf32>
!s = tensor<f32>

// CHECK: graph.parameter @a.w frozen : tensor<8x4xf32> {aliases = ["b.w"]}
graph.parameter @"a.w" frozen : !m {aliases = ["b.w"]}
// CHECK: graph.parameter @w trainable : tensor<4xf32> = #graph.normal<2.{{0*}}e-02>
graph.parameter @w trainable : !v = #graph.normal<0.02>
// CHECK: graph.parameter @u trainable : tensor<4xf32> = #graph.uniform<-1.{{0*}}e+00, 5.{{0*}}e-01> {group = 1 : i64}
graph.parameter @u trainable : !v = #graph.uniform<-1.0, 0.5> {group = 1}
// CHECK: graph.buffer @counts : tensor<2xi64> = dense<[1, 2]>
graph.buffer @counts : tensor<2xi64> = dense<[1, 2]>

// CHECK-LABEL: func.func @state
func.func @state() -> (!s, tensor<3xi64>, !v) {
  // CHECK-NEXT: %[[C:.*]] = graph.read @counts : tensor<2xi64>
  %counts = graph.read @counts : tensor<2xi64>
  // CHECK-NEXT: graph.write @counts, %[[C]] : tensor<2xi64>
  graph.write @counts, %counts : tensor<2xi64>
  // CHECK-NEXT: graph.constant dense<5.{{0*}}e-01> : tensor<f32>
  %half = graph.constant dense<0.5> : !s
  // CHECK-NEXT: graph.iota : tensor<3xi64>
  %iota = graph.iota : tensor<3xi64>
  // CHECK-NEXT: graph.random : tensor<4xf32>
  %noise = graph.random : !v
  return %half, %iota, %noise : !s, tensor<3xi64>, !v
}

// CHECK-LABEL: func.func @unary
func.func @unary(%x0: !v) -> !v {
  %x1 = graph.neg %x0 : !v          // CHECK-NEXT: graph.neg %{{.*}} : tensor<4xf32>
  %x2 = graph.abs %x1 : !v          // CHECK-NEXT: graph.abs %{{.*}} : tensor<4xf32>
  %x3 = graph.relu %x2 : !v         // CHECK-NEXT: graph.relu %{{.*}} : tensor<4xf32>
  %x4 = graph.exp %x3 : !v          // CHECK-NEXT: graph.exp %{{.*}} : tensor<4xf32>
  %x5 = graph.expm1 %x4 : !v        // CHECK-NEXT: graph.expm1 %{{.*}} : tensor<4xf32>
  %x6 = graph.log %x5 : !v          // CHECK-NEXT: graph.log %{{.*}} : tensor<4xf32>
  %x7 = graph.log1p %x6 : !v        // CHECK-NEXT: graph.log1p %{{.*}} : tensor<4xf32>
  %x8 = graph.sqrt %x7 : !v         // CHECK-NEXT: graph.sqrt %{{.*}} : tensor<4xf32>
  %x9 = graph.rsqrt %x8 : !v        // CHECK-NEXT: graph.rsqrt %{{.*}} : tensor<4xf32>
  %x10 = graph.tanh %x9 : !v        // CHECK-NEXT: graph.tanh %{{.*}} : tensor<4xf32>
  %x11 = graph.erf %x10 : !v        // CHECK-NEXT: graph.erf %{{.*}} : tensor<4xf32>
  %x12 = graph.sin %x11 : !v        // CHECK-NEXT: graph.sin %{{.*}} : tensor<4xf32>
  %x13 = graph.cos %x12 : !v        // CHECK-NEXT: graph.cos %{{.*}} : tensor<4xf32>
  %x14 = graph.floor %x13 : !v      // CHECK-NEXT: graph.floor %{{.*}} : tensor<4xf32>
  %x15 = graph.ceil %x14 : !v       // CHECK-NEXT: graph.ceil %{{.*}} : tensor<4xf32>
  %x16 = graph.trunc %x15 : !v      // CHECK-NEXT: graph.trunc %{{.*}} : tensor<4xf32>
  %x17 = graph.round %x16 : !v      // CHECK-NEXT: graph.round %{{.*}} : tensor<4xf32>
  %x18 = graph.detach %x17 : !v     // CHECK-NEXT: graph.detach %{{.*}} : tensor<4xf32>
  %x19 = graph.sigmoid %x18 : !v    // CHECK-NEXT: graph.sigmoid %{{.*}} : tensor<4xf32>
  %x20 = graph.silu %x19 : !v       // CHECK-NEXT: graph.silu %{{.*}} : tensor<4xf32>
  %x21 = graph.gelu %x20 : !v       // CHECK-NEXT: graph.gelu %{{.*}} : tensor<4xf32>
  return %x21 : !v
}

// CHECK-LABEL: func.func @binary
func.func @binary(%x0: !v) -> !v {
  %x1 = graph.add %x0, %x0 : !v     // CHECK-NEXT: graph.add %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x2 = graph.sub %x1, %x0 : !v     // CHECK-NEXT: graph.sub %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x3 = graph.mul %x2, %x0 : !v     // CHECK-NEXT: graph.mul %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x4 = graph.div %x3, %x0 : !v     // CHECK-NEXT: graph.div %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x5 = graph.rem %x4, %x0 : !v     // CHECK-NEXT: graph.rem %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x6 = graph.maximum %x5, %x0 : !v // CHECK-NEXT: graph.maximum %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x7 = graph.minimum %x6, %x0 : !v // CHECK-NEXT: graph.minimum %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x8 = graph.pow %x7, %x0 : !v     // CHECK-NEXT: graph.pow %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  %x9 = graph.atan2 %x8, %x0 : !v   // CHECK-NEXT: graph.atan2 %{{.*}}, %arg0 : tensor<4xf32>{{$}}
  return %x9 : !v
}

// CHECK-LABEL: func.func @broadcasting
func.func @broadcasting(%column: tensor<8x1xf32>, %row: !v, %zero: !s) -> (!m, tensor<8x4xi8>) {
  // CHECK-NEXT: graph.add %arg0, %arg1 : tensor<8x1xf32>, tensor<4xf32>
  %sum = graph.add %column, %row : tensor<8x1xf32>, !v
  // CHECK-NEXT: graph.compare gt %{{.*}}, %arg2 : tensor<8x4xf32>, tensor<f32>
  %a = graph.compare gt %sum, %zero : !m, !s
  %b = graph.not %a : tensor<8x4xi1>      // CHECK-NEXT: graph.not
  %c = graph.and %a, %b : tensor<8x4xi1>  // CHECK-NEXT: graph.and
  %d = graph.or %a, %c : tensor<8x4xi1>   // CHECK-NEXT: graph.or
  %e = graph.xor %a, %d : tensor<8x4xi1>  // CHECK-NEXT: graph.xor
  // CHECK-NEXT: graph.select %{{.*}}, %arg1, %arg2 : tensor<8x4xi1>, tensor<4xf32>, tensor<f32>
  %chosen = graph.select %e, %row, %zero : tensor<8x4xi1>, !v, !s
  // CHECK-NEXT: graph.cast %{{.*}} : tensor<8x4xf32> to tensor<8x4xi8>
  %bytes = graph.cast %chosen : !m to tensor<8x4xi8>
  return %chosen, %bytes : !m, tensor<8x4xi8>
}

// CHECK-LABEL: func.func @movement
func.func @movement(%x: !m) -> tensor<3x16x4x2xf32> {
  // CHECK-NEXT: graph.reshape %arg0 : tensor<8x4xf32> to tensor<2x4x4xf32>
  %a = graph.reshape %x : !m to tensor<2x4x4xf32>
  // CHECK-NEXT: graph.transpose %{{.*}} [1, 2, 0] : tensor<2x4x4xf32>
  %b = graph.transpose %a [1, 2, 0] : tensor<2x4x4xf32>
  // Positions 1 and 3.
  // CHECK-NEXT: graph.slice %{{.*}} axis 0 from 1 to 4 step 2 : tensor<4x4x2xf32>
  %c = graph.slice %b axis 0 from 1 to 4 step 2 : tensor<4x4x2xf32>
  // CHECK-NEXT: graph.reverse %{{.*}} axis 1 : tensor<2x4x2xf32>
  %d = graph.reverse %c axis 1 : tensor<2x4x2xf32>
  // 1 + 2 + 5 + 4 = 12 positions.
  // CHECK-NEXT: graph.pad %{{.*}} axis 0 before 1 after 4 between 5 : tensor<2x4x2xf32>
  %e = graph.pad %d axis 0 before 1 after 4 between 5 : tensor<2x4x2xf32>
  // CHECK-NEXT: graph.concat %{{.*}}, %{{.*}} axis 0 : tensor<12x4x2xf32>, tensor<4x4x2xf32>
  %f = graph.concat %e, %b axis 0 : tensor<12x4x2xf32>, tensor<4x4x2xf32>
  // CHECK-NEXT: graph.broadcast %{{.*}} : tensor<16x4x2xf32> to tensor<3x16x4x2xf32>
  %g = graph.broadcast %f : tensor<16x4x2xf32> to tensor<3x16x4x2xf32>
  return %g : tensor<3x16x4x2xf32>
}

// CHECK-LABEL: func.func @defaults_are_left_out
func.func @defaults_are_left_out(%x: !v) -> tensor<3xf32> {
  // CHECK-NEXT: graph.slice %arg0 axis 0 from 0 to 2 :
  %a = graph.slice %x axis 0 from 0 to 2 : !v
  // CHECK-NEXT: graph.pad %{{.*}} axis 0 before 1 after 0 :
  %b = graph.pad %a axis 0 before 1 after 0 : tensor<2xf32>
  return %b : tensor<3xf32>
}

// CHECK-LABEL: func.func @indexing
func.func @indexing(%x: !m, %at: tensor<3x1xi64>) -> (!m, tensor<3x1x4xf32>) {
  // CHECK-NEXT: graph.check_index %arg1 from 0 to 8 or -100 : tensor<3x1xi64>
  graph.check_index %at from 0 to 8 or -100 : tensor<3x1xi64>
  // CHECK-NEXT: graph.gather %arg0, %arg1 axis 0 : tensor<8x4xf32>, tensor<3x1xi64>
  %rows = graph.gather %x, %at axis 0 : !m, tensor<3x1xi64>
  // CHECK-NEXT: graph.scatter_add %arg0, %arg1, %{{.*}} axis 0
  %sums = graph.scatter_add %x, %at, %rows axis 0 : !m, tensor<3x1xi64>, tensor<3x4xf32>
  // CHECK-NEXT: graph.embedding %arg0, %arg1 padding 7 : tensor<8x4xf32>, tensor<3x1xi64>
  %tokens = graph.embedding %x, %at padding 7 : !m, tensor<3x1xi64>
  return %sums, %tokens : !m, tensor<3x1x4xf32>
}

// CHECK-LABEL: func.func @reductions
func.func @reductions(%x: !m) -> (tensor<8x1xf32>, !v, !v, !v, !s, !m, tensor<8xi64>, !m) {
  %a = graph.sum %x over [1] keep : !m  // CHECK-NEXT: graph.sum %arg0 over [1] keep :
  %b = graph.product %x over [0] : !m   // CHECK-NEXT: graph.product %arg0 over [0] :
  %c = graph.max %x over [0] : !m       // CHECK-NEXT: graph.max %arg0 over [0] :
  %d = graph.min %x over [0] : !m       // CHECK-NEXT: graph.min %arg0 over [0] :
  %e = graph.mean %x over [0, 1] : !m   // CHECK-NEXT: graph.mean %arg0 over [0, 1] :
  %f = graph.variance %x over [] : !m   // CHECK-NEXT: graph.variance %arg0 over [] :
  %g = graph.argmax %x over [1] : !m    // CHECK-NEXT: graph.argmax %arg0 over [1] :
  %h = graph.cumsum %x axis 1 : !m      // CHECK-NEXT: graph.cumsum %arg0 axis 1 :
  return %a, %b, %c, %d, %e, %f, %g, %h : tensor<8x1xf32>, !v, !v, !v, !s, !m, tensor<8xi64>, !m
}

// CHECK-LABEL: func.func @layers
func.func @layers(%x: !m, %w: tensor<2x4x5xf32>, %labels: tensor<2x8xi64>) -> tensor<2x8xf32> {
  // CHECK-NEXT: graph.normalize %arg0 over [1] epsilon 1.{{0*}}e-05 :
  %a = graph.normalize %x over [1] epsilon 1.0e-5 : !m
  // CHECK-NEXT: graph.rms_normalize %{{.*}} over [0, 1] epsilon 0.{{0*}}e+00 :
  %b = graph.rms_normalize %a over [0, 1] epsilon 0.0 : !m
  %c = graph.softmax %b axis 0 : !m            // CHECK-NEXT: graph.softmax %{{.*}} axis 0 :
  %d = graph.log_softmax %c axis 1 : !m        // CHECK-NEXT: graph.log_softmax %{{.*}} axis 1 :
  %e = graph.dropout %d probability 0.25 : !m  // CHECK-NEXT: graph.dropout %{{.*}} probability 2.5
  // CHECK-NEXT: graph.matmul %{{.*}}, %arg1 : tensor<8x4xf32>, tensor<2x4x5xf32>
  %logits = graph.matmul %e, %w : !m, tensor<2x4x5xf32>
  // CHECK-NEXT: graph.cross_entropy %{{.*}}, %arg2 ignoring -100 :
  %losses = graph.cross_entropy %logits, %labels ignoring -100 : tensor<2x8x5xf32>, tensor<2x8xi64>
  return %losses : tensor<2x8xf32>
}

// Four query heads share two key heads.
!q = tensor<2x4x6x8xf32>
!k = tensor<2x2x7x8xf32>
!value = tensor<2x2x7x3xf32>
!out = tensor<2x4x6x3xf32>
// CHECK-LABEL: func.func @attention
func.func @attention(%q: !q, %k: !k, %v: !value, %mask: tensor<6x7xi1>) -> (!out, !q, !k, !value) {
  // CHECK-NEXT: graph.attention %arg0, %arg1, %arg2 mask %arg3 scale 5.{{0*}}e-01 causal :
  %y = graph.attention %q, %k, %v mask %mask scale 0.5 causal : !q, !k, !value, tensor<6x7xi1>
  // CHECK-NEXT: graph.attention_forward %arg0, %arg1, %arg2 {scale = 5.{{0*}}e-01 : f64} :
  %out, %sums = graph.attention_forward %q, %k, %v {scale = 0.5} : !q, !k, !value
  // CHECK-NEXT: graph.attention_backward %arg0, %arg1, %arg2, %{{.*}} {causal, scale =
  %d:3 = graph.attention_backward %q, %k, %v, %out, %sums, %y {causal, scale = 0.5}
      : !q, !k, !value, !out, tensor<2x4x6xf32>, !out
  return %y, %d#0, %d#1, %d#2 : !out, !q, !k, !value
}

// CHECK-LABEL: func.func @training
// CHECK-SAME:  {graph.name = "x", graph.wrt}
// CHECK-SAME:  attributes {graph.entry = "split"}
func.func @training(%x: !m {graph.name = "x", graph.wrt}, %w: tensor<4x4xf32>, %state: tensor<2xi64>)
    -> !v attributes {graph.entry = "split"} {
  // CHECK-NEXT: graph.uniform %arg2 site 3 : tensor<2xi64> to tensor<4xf32>
  %noise = graph.uniform %state site 3 : tensor<2xi64> to !v
  // CHECK-NEXT: graph.save %arg0 : tensor<8x4xf32>
  %saved = graph.save %x : !m
  // CHECK-NEXT: %[[G:.*]] = graph.backward of [0] : tensor<4xf32>
  %g = graph.backward of [0] : !v
  // CHECK-NEXT: %[[DX:.*]] = graph.gemm %{{.*}}, %arg1 plus %arg0 {alpha = 2.{{0*}}e+00 : f64} :
  %dx = graph.gemm %saved, %w plus %x {alpha = 2.0} : !m, tensor<4x4xf32>, !m
  // CHECK-NEXT: graph.gradient 0{{.*}}, %[[DX]] :
  graph.gradient 0, %dx : !m
  // CHECK-NEXT: graph.gradient @w, %[[G]] :
  graph.gradient @w, %g : !v
  return %noise : !v
}
