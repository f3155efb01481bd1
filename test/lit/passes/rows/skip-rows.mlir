// RUN: berth-opt %s --mark-rows --differentiate --prune-frozen --simplify=expand-layers \
// RUN:   --fold-into-routines --prune-saved --attach-optimizer="optimizer=none" --bind-entries -o %t
// RUN: berth-opt %t --skip-rows | FileCheck %s --implicit-check-not=graph.live_rows
// RUN: berth-opt %t --stream="pieces=4" --skip-rows | FileCheck %s --check-prefix=PIECES
// RUN: berth plan %s | FileCheck %s --check-prefix=REPORT
// RUN: berth plan %s --why logits | FileCheck %s --check-prefix=WHY
// RUN: berth plan %s --target cuda | FileCheck %s --check-prefix=GPU

// The rows are counted once. The bias is not gathered, and the weight's gradient sums live rows.
// CHECK:       graph.set_size live.0[0, 256]
// CHECK-NOT:   graph.set_size
// CHECK:       %[[BIAS:.*]] = graph.broadcast {{.*}} : tensor<512xf32> to !bounded.tensor
// CHECK:       graph.gemm {{.*}} plus %[[BIAS]] : !bounded.tensor<live.0[0, 256] x 128 x f32>
// CHECK:       graph.gemm {{.*}} : !bounded.tensor<128 x live.0[0, 256] x f32>

// Each piece counts its own.
// PIECES:      plan.loop
// PIECES:      graph.set_size live.0[0, 64]

// REPORT:      It does 100.0% of those FLOPs only for the rows that are read.
// WHY:         narrowed: each call computes only the rows that a mask selects

// A GPU would take longer to learn the count than to compute every row.
// GPU-NOT:     only for the rows
graph.parameter @w trainable : tensor<128x512xf32>
graph.parameter @b frozen : tensor<512xf32>
func.func @train(%x: tensor<256x128xf32>, %labels: tensor<256xi64>) -> tensor<f32> {
  %w = graph.read @w : tensor<128x512xf32>
  %b = graph.read @b : tensor<512xf32>
  %logits = graph.matmul %x, %w : tensor<256x128xf32>, tensor<128x512xf32>
  %z = graph.add %logits, %b : tensor<256x512xf32>, tensor<512xf32>
  %each = graph.cross_entropy %z, %labels ignoring -100 : tensor<256x512xf32>, tensor<256xi64>
  %loss = graph.sum %each over [0] : tensor<256xf32>
  return %loss : tensor<f32>
}
