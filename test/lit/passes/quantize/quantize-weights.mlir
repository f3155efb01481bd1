// RUN: berth-opt %s --quantize-weights="format=nf4 skip=skip*" | FileCheck %s
// RUN: not berth-opt %s --quantize-weights=skip=head 2>&1 | FileCheck %s --check-prefix=UNKNOWN
// RUN: not berth-opt %s --quantize-weights="skip=*" 2>&1 | FileCheck %s --check-prefix=NOTHING
// UNKNOWN: error: cannot skip 'head': no parameter has such a name
// NOTHING: error: there is nothing to quantize

!w = tensor<128x64xf32>
!x = tensor<64x128xf32>

// Blocks run along the axis that is summed.
// CHECK: @factor_codes frozen : tensor<64x64xi8> {{.*}}initializer = #graph.normal{{.*}}transposed = true
// CHECK: @factor_scales frozen : tensor<64x2xf32>
graph.parameter @factor frozen : !w = #graph.normal<0.02>

// Unless an embedding needs the rows.
// CHECK: @tied_codes frozen : tensor<128x32xi8> {aliases = ["other_codes"]{{.*}}transposed = false
// CHECK: @tied_scales frozen : tensor<128x1xf32> {aliases = ["other_scales"]}
graph.parameter @tied frozen : !w {aliases = ["other"]}

// CHECK: @skipped.weight frozen
// CHECK: @learned trainable
// CHECK: @table frozen
// CHECK: @also_summed frozen
// CHECK: @narrow frozen
graph.parameter @skipped.weight frozen : !w
graph.parameter @learned trainable : !w
graph.parameter @table frozen : !w
graph.parameter @also_summed frozen : !w
graph.parameter @narrow frozen : tensor<4x64xf32>

func.func @uses(%x: !x, %short: tensor<1x4xf32>, %ids: tensor<3xi64>) {
  %factor = graph.read @factor : !w
  %0 = graph.matmul %x, %factor : !x, !w
  %tied = graph.read @tied : !w
  %1 = graph.matmul %x, %tied : !x, !w
  %2 = graph.embedding %tied, %ids : !w, tensor<3xi64>
  %skipped = graph.read @skipped.weight : !w
  %3 = graph.matmul %x, %skipped : !x, !w
  %learned = graph.read @learned : !w
  %4 = graph.matmul %x, %learned : !x, !w
  %table = graph.read @table : !w
  %5 = graph.embedding %table, %ids : !w, tensor<3xi64>
  %summed = graph.read @also_summed : !w
  %6 = graph.matmul %x, %summed : !x, !w
  %7 = graph.sum %summed over [0] : !w
  %narrow = graph.read @narrow : tensor<4x64xf32>
  %8 = graph.matmul %short, %narrow : tensor<1x4xf32>, tensor<4x64xf32>
  return
}
