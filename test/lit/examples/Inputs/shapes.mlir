// The loss is w times the sum of x, so a step of SGD lowers w by the rate times that sum.
graph.parameter @w trainable : tensor<f32> = dense<1.0>

func.func @train(%x: tensor<2xf32> {graph.name = "x"}) -> tensor<f32> {
  %w = graph.read @w : tensor<f32>
  %sum = graph.sum %x over [0] : tensor<2xf32>
  %loss = graph.mul %w, %sum : tensor<f32>
  return %loss : tensor<f32>
}

func.func @train_1(%x: tensor<100xf32> {graph.name = "x"}) -> tensor<f32>
    attributes {graph.variant_of = @train} {
  %w = graph.read @w : tensor<f32>
  %sum = graph.sum %x over [0] : tensor<100xf32>
  %loss = graph.mul %w, %sum : tensor<f32>
  return %loss : tensor<f32>
}
