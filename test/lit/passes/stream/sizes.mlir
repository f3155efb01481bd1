// DEFINE: %{bound} = berth-opt %s --simplify --differentiate --prune-frozen \
// DEFINE:   --simplify=expand-layers --prune-saved --attach-optimizer=optimizer=sgd \
// DEFINE:   --simplify=merge=false --bind-entries
// RUN: %{bound} --stream=pieces=4 | FileCheck %s
// RUN: %{bound} --stream="pieces=2 limit=512" | FileCheck %s --check-prefix=NESTED
// RUN: %{bound} --stream=pieces=4 --simplify=merge=false --form-kernels --unroll-loops \
// RUN:   | FileCheck %s --check-prefix=UNROLLED

// Up to 11 rows take four pieces of up to 3, and no loop of their own for what is left.
// CHECK:     plan.loop 4 (
// CHECK:     graph.piece {{.*}} {pitch = 3 : i64} {{.*}} to !bounded.tensor<piece(rows[11], 3, 0) x 4 x f32>
// CHECK-NOT: plan.loop

// NESTED:     plan.loop 2 (
// NESTED-NOT: plan.yield
// NESTED:     plan.loop 3 (
// NESTED:     !bounded.tensor<piece(piece(rows[11], 6, 0), 2, 1) x 64 x f32>

// UNROLLED: plan.iterations = array<i64: 0>
// UNROLLED: plan.iterations = array<i64: 3>

!x = !bounded.tensor<rows[11] x 4 x f32>
!labels = !bounded.tensor<rows[11] x i64>
graph.parameter @head trainable : tensor<4x64xf32>
func.func @train(%x: !x, %labels: !labels) -> tensor<f32> {
  %head = graph.read @head : tensor<4x64xf32>
  %logits = graph.matmul %x, %head : !x, tensor<4x64xf32>
  %losses = graph.cross_entropy %logits, %labels : !bounded.tensor<rows[11] x 64 x f32>, !labels
  %loss = graph.mean %losses over [0] : !bounded.tensor<rows[11] x f32>
  return %loss : tensor<f32>
}
