// RUN: berth-opt %s --guard-indices | FileCheck %s --implicit-check-not=graph.check_index

!table = tensor<10x4xf32>
!ids = tensor<3xi64>
!rows = tensor<3x4xf32>

// CHECK-LABEL: func.func @embedding_is_bounded_by_its_rows
// CHECK-NEXT:  graph.check_index %arg1 from 0 to 10 :
// CHECK-NEXT:  graph.embedding
func.func @embedding_is_bounded_by_its_rows(%table: !table, %ids: !ids) -> !rows {
  %rows = graph.embedding %table, %ids : !table, !ids
  return %rows : !rows
}

// CHECK-LABEL: func.func @gather_is_bounded_by_its_axis
// CHECK-NEXT:  graph.check_index %arg1 from 0 to 4 :
// CHECK-NEXT:  graph.gather
func.func @gather_is_bounded_by_its_axis(%table: !table, %at: tensor<10x2xi64>) -> tensor<10x2xf32> {
  %picked = graph.gather %table, %at axis 1 : !table, tensor<10x2xi64>
  return %picked : tensor<10x2xf32>
}

// CHECK-LABEL: func.func @scatter_is_bounded_by_its_base
// CHECK-NEXT:  graph.check_index %arg1 from 0 to 10 :
// CHECK-NEXT:  graph.scatter_add
func.func @scatter_is_bounded_by_its_base(%table: !table, %at: tensor<3x1xi64>, %rows: !rows) -> !table {
  %sums = graph.scatter_add %table, %at, %rows axis 0 : !table, tensor<3x1xi64>, !rows
  return %sums : !table
}

// CHECK-LABEL: func.func @ignored_label_is_allowed
// CHECK-NEXT:  graph.check_index %arg1 from 0 to 4 or -100 :
// CHECK-NEXT:  graph.cross_entropy
func.func @ignored_label_is_allowed(%logits: !rows, %labels: !ids) -> tensor<3xf32> {
  %losses = graph.cross_entropy %logits, %labels ignoring -100 : !rows, !ids
  return %losses : tensor<3xf32>
}

// CHECK-LABEL: func.func @same_range_is_checked_once
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 10 :
// CHECK-NEXT:  graph.embedding
// CHECK-NEXT:  graph.embedding
func.func @same_range_is_checked_once(%a: !table, %b: !table, %ids: !ids) -> (!rows, !rows) {
  %x = graph.embedding %a, %ids : !table, !ids
  %y = graph.embedding %b, %ids : !table, !ids
  return %x, %y : !rows, !rows
}

// CHECK-LABEL: func.func @smaller_range_is_checked_again
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 10 :
// CHECK-NEXT:  graph.embedding
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 3 :
// CHECK-NEXT:  graph.embedding
func.func @smaller_range_is_checked_again(%a: !table, %b: !rows, %ids: !ids) -> (!rows, !rows) {
  %x = graph.embedding %a, %ids : !table, !ids
  %y = graph.embedding %b, %ids : !rows, !ids
  return %x, %y : !rows, !rows
}

// A label that the loss ignores would still be out of range for the table.
// CHECK-LABEL: func.func @allowed_label_does_not_excuse_a_lookup
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 10 or -100 :
// CHECK-NEXT:  graph.cross_entropy
// CHECK-NEXT:  graph.check_index %arg2 from 0 to 10 :
// CHECK-NEXT:  graph.embedding
func.func @allowed_label_does_not_excuse_a_lookup(%logits: tensor<3x10xf32>, %table: !table, %ids: !ids)
    -> (tensor<3xf32>, !rows) {
  %losses = graph.cross_entropy %logits, %ids ignoring -100 : tensor<3x10xf32>, !ids
  %rows = graph.embedding %table, %ids : !table, !ids
  return %losses, %rows : tensor<3xf32>, !rows
}
