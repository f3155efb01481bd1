// Looks up a weight for each id, and gives the mean of those that `keep` chooses.

!ids = !bounded.tensor<batch[4] x length[3] x i64>
!mask = !bounded.tensor<batch[4] x length[3] x i1>
!flat = !bounded.tensor<batch[4] * length[3] x f32>
!found = !bounded.tensor<batch[4] x length[3] x 1 x f32>
!places = !bounded.tensor<count[1, 12] x i64>

graph.parameter @table trainable : tensor<4x1xf32> = dense<[[1.0], [2.0], [3.0], [4.0]]>

func.func @train(%ids: !ids {graph.name = "ids"}, %keep: !ids {graph.name = "keep"}) -> tensor<f32> {
  %table = graph.read @table : tensor<4x1xf32>
  %found = graph.embedding %table, %ids : tensor<4x1xf32>, !ids
  %flat = graph.reshape %found : !found to !flat
  %mask = graph.cast %keep : !ids to !mask
  %places = graph.nonzero %mask : !mask to !places
  %chosen = graph.gather %flat, %places axis 0 : !flat, !places
  %loss = graph.mean %chosen over [0] : !bounded.tensor<count[1, 12] x f32>
  return %loss : tensor<f32>
}
