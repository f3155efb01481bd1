// A classifier of the rows that a mask chooses.

!rows = !bounded.tensor<rows[4096] x 16 x f32>
!labels = !bounded.tensor<rows[4096] x i64>
!mask = !bounded.tensor<rows[4096] x i1>
!losses = !bounded.tensor<rows[4096] x f32>
!places = !bounded.tensor<count[0, 4096] x i64>

graph.parameter @head trainable : tensor<16x512xf32> = #graph.normal<0.1>

func.func @train(%x: !rows, %labels: !labels, %mask: !mask) -> tensor<f32> {
  %head = graph.read @head : tensor<16x512xf32>
  %logits = graph.matmul %x, %head : !rows, tensor<16x512xf32>
  %losses = graph.cross_entropy %logits, %labels : !bounded.tensor<rows[4096] x 512 x f32>, !labels
  %places = graph.nonzero %mask : !mask to !places
  %chosen = graph.gather %losses, %places axis 0 : !losses, !places
  %loss = graph.sum %chosen over [0] : !bounded.tensor<count[0, 4096] x f32>
  return %loss : tensor<f32>
}
