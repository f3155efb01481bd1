// The loss is the sum of x, plus 1000 for each sample and 100 for each position of one. So it tells
// a batch's shape and what it holds.

!x = !bounded.tensor<batch[3] x length[2, 4] x f32>

graph.parameter @scale trainable : tensor<f32> = dense<1.0>

func.func @train(%x: !x {graph.name = "x"}) -> tensor<f32> {
  %scale = graph.read @scale : tensor<f32>
  %sum = graph.sum %x over [0, 1] : !x
  %scaled = graph.mul %sum, %scale : tensor<f32>
  %code = graph.size 1000 * batch[3] + 100 * length[2, 4]
  %shape = graph.cast %code : tensor<i64> to tensor<f32>
  %loss = graph.add %scaled, %shape : tensor<f32>
  return %loss : tensor<f32>
}
