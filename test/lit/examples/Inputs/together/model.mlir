graph.parameter @w trainable : tensor<4x2xf32> = #graph.normal<1.0>

func.func @train(%x: tensor<8x4xf32>) -> tensor<f32> {
  %w = graph.read @w : tensor<4x2xf32>
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4x2xf32>
  %square = graph.mul %y, %y : tensor<8x2xf32>
  %loss = graph.mean %square over [0, 1] : tensor<8x2xf32>
  return %loss : tensor<f32>
}
