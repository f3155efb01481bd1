// DEFINE: %{bound} = berth-opt %s --simplify --differentiate --prune-frozen \
// DEFINE:   --simplify=expand-layers --prune-saved --attach-optimizer=optimizer=sgd \
// DEFINE:   --simplify=merge=false --bind-entries
// RUN: %{bound} --stream="pieces=4 stretch" | berth-opt | FileCheck %s
// RUN: berth plan %s --threads 2 --budget 12MiB | FileCheck %s --check-prefix=REPORT
// RUN: berth plan %s --threads 2 --budget 12MiB --json | FileCheck %s --check-prefix=JSON

// A piece has two samples of the greatest length, or up to four times as many shorter ones.
// CHECK:     plan.loop 4 (
// CHECK:     graph.piece {{.*}} {pitch = #bounded.size<headroom(length[512], 4) * 2>}
// CHECK-SAME:  to !bounded.tensor<piece(8, headroom(length[512], 4) * 2, 0) x length[512] x 64 x f32>
// CHECK-NOT: plan.loop

// REPORT: It runs most of its work in {{[48]}} pieces, or in fewer if its samples are short.
// JSON:   "stretches": true

!x = !bounded.tensor<8 x length[512] x 64 x f32>
!hidden = !bounded.tensor<8 x length[512] x 1024 x f32>
graph.parameter @up trainable : tensor<64x1024xf32>
graph.parameter @down trainable : tensor<1024x64xf32>
func.func @train(%x: !x) -> tensor<f32> {
  %up = graph.read @up : tensor<64x1024xf32>
  %down = graph.read @down : tensor<1024x64xf32>
  %wide = graph.matmul %x, %up : !x, tensor<64x1024xf32>
  %hidden = graph.softmax %wide axis 1 : !hidden
  %y = graph.matmul %hidden, %down : !hidden, tensor<1024x64xf32>
  %error = graph.mul %y, %x : !x, !x
  %loss = graph.mean %error over [0, 1, 2] : !x
  return %loss : tensor<f32>
}
