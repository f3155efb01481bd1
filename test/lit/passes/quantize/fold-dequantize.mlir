// RUN: berth-opt %s --split-input-file --fold-dequantize --differentiate --prune-frozen \
// RUN:   --simplify=expand-layers --prune-saved | FileCheck %s

// Backward reads the same codes the other way, and nothing is saved for it.
// CHECK-LABEL: func.func @linear
// CHECK:       graph.quantized_gemm nf4 %arg0, %[[CODES:[0-9]+]], %[[SCALES:[0-9]+]] transposed :
// CHECK-NOT:   graph.save
// CHECK:       graph.quantized_gemm nf4 %{{.*}}, %[[CODES]], %[[SCALES]] : {{.*}} to tensor<8x100xf32>
graph.parameter @codes frozen : tensor<16x64xi8>
graph.parameter @scales frozen : tensor<16x2xf32>
func.func @linear(%x: tensor<8x100xf32> {graph.wrt}) -> tensor<f32> {
  %codes = graph.read @codes : tensor<16x64xi8>
  %scales = graph.read @scales : tensor<16x2xf32>
  %blocks = graph.dequantize nf4 %codes, %scales : tensor<16x64xi8>, tensor<16x2xf32>
  %w = graph.slice %blocks axis 1 from 0 to 100 : tensor<16x128xf32>
  %t = graph.transpose %w [1, 0] : tensor<16x100xf32>
  %y = graph.matmul %x, %t : tensor<8x100xf32>, tensor<100x16xf32>
  %loss = graph.sum %y over [0, 1] : tensor<8x16xf32>
  return %loss : tensor<f32>
}

// -----

// A slice takes only the blocks that it touches.
// CHECK-LABEL: func.func @slice
// CHECK:       graph.slice %arg1 axis 1 from 64 to 192
// CHECK:       graph.slice %arg2 axis 1 from 1 to 3
// CHECK:       %[[Y:.*]] = graph.quantized_gemm int8 {{.*}} to tensor<8x66xf32>
// CHECK:       graph.slice %[[Y]] axis 1 from 36 to 66
func.func @slice(%x: tensor<8x16xf32>, %codes: tensor<16x256xi8>, %scales: tensor<16x4xf32>)
    -> tensor<8x30xf32> attributes {graph.entry = "evaluate"} {
  %blocks = graph.dequantize int8 %codes, %scales : tensor<16x256xi8>, tensor<16x4xf32>
  %w = graph.slice %blocks axis 1 from 100 to 130 : tensor<16x256xf32>
  %y = graph.matmul %x, %w : tensor<8x16xf32>, tensor<16x30xf32>
  return %y : tensor<8x30xf32>
}

// -----

// An embedding expands only the rows that it looks up.
// CHECK-LABEL: func.func @embedding
// CHECK-NOT:   tensor<1000x64xf32>
// CHECK:       graph.gather %arg1, {{.*}} tensor<1000x64xi8>
// CHECK-NOT:   tensor<1000x64xf32>
func.func @embedding(%ids: tensor<5xi64>, %codes: tensor<1000x64xi8>, %scales: tensor<1000x1xf32>)
    -> tensor<5x64xf32> attributes {graph.entry = "evaluate"} {
  %table = graph.dequantize int8 %codes, %scales : tensor<1000x64xi8>, tensor<1000x1xf32>
  %rows = graph.embedding %table, %ids : tensor<1000x64xf32>, tensor<5xi64>
  return %rows : tensor<5x64xf32>
}
