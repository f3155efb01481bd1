// RUN: berth-opt %s --push-edits | FileCheck %s

graph.parameter @table frozen : tensor<64x4xf32>

// CHECK-LABEL: func.func @few_rows(
// CHECK-SAME:  %[[X:.*]]: tensor<8x4xf32>, %{{.*}}: tensor<2x4xf32>
// CHECK:       %[[FEW:.*]] = graph.matmul %[[X]], %{{.*}} : tensor<8x4xf32>, tensor<4x2xf32>
// CHECK:       graph.gather %[[FEW]], %{{.*}} axis 1
// CHECK:       graph.select {{.*}} : tensor<1x64xi1>, tensor<8x64xf32>, tensor<8x64xf32>
// CHECK-NOT:   graph.embedding
// CHECK:       graph.select {{.*}} : tensor<8x1xi1>, tensor<8x4xf32>, tensor<8x4xf32>
func.func @few_rows(%x: tensor<8x4xf32>, %few: tensor<2x4xf32>, %sources: tensor<64x1xi64>,
                    %edited: tensor<64x1xi1>, %tokens: tensor<8xi64>)
    -> (tensor<8x64xf32>, tensor<8x4xf32>) {
  %table = graph.read @table : tensor<64x4xf32>
  %rows = graph.gather %few, %sources axis 0 : tensor<2x4xf32>, tensor<64x1xi64>
  %new = graph.select %edited, %rows, %table : tensor<64x1xi1>, tensor<64x4xf32>, tensor<64x4xf32>
  %columns = graph.transpose %new [1, 0] : tensor<64x4xf32>
  %logits = graph.matmul %x, %columns : tensor<8x4xf32>, tensor<4x64xf32>
  %found = graph.embedding %new, %tokens : tensor<64x4xf32>, tensor<8xi64>
  return %logits, %found : tensor<8x64xf32>, tensor<8x4xf32>
}

// A second product of this size would cost more than the copy.
// CHECK-LABEL: func.func @many_rows(
// CHECK:       graph.select {{.*}} : tensor<64x1xi1>, tensor<64x4xf32>, tensor<64x4xf32>
// CHECK:       graph.matmul
// CHECK-NOT:   graph.matmul
func.func @many_rows(%x: tensor<8x4xf32>, %many: tensor<32x4xf32>, %sources: tensor<64x1xi64>,
                     %edited: tensor<64x1xi1>) -> tensor<8x64xf32> {
  %table = graph.read @table : tensor<64x4xf32>
  %rows = graph.gather %many, %sources axis 0 : tensor<32x4xf32>, tensor<64x1xi64>
  %new = graph.select %edited, %rows, %table : tensor<64x1xi1>, tensor<64x4xf32>, tensor<64x4xf32>
  %columns = graph.transpose %new [1, 0] : tensor<64x4xf32>
  %logits = graph.matmul %x, %columns : tensor<8x4xf32>, tensor<4x64xf32>
  return %logits : tensor<8x64xf32>
}
