// One model for three sizes of batch. Each weight fills a bucket.

!weight = tensor<128x128xf32>

graph.parameter @table trainable : tensor<8x128xf32> = #graph.normal<1.0>
graph.parameter @first trainable : !weight = #graph.normal<0.1>
graph.parameter @second trainable : !weight = #graph.normal<0.1>

func.func @two(%ids: tensor<2xi64> {graph.name = "ids"},
    %labels: tensor<2xi64> {graph.name = "labels"})
    -> (tensor<f32>, tensor<f32> {graph.name = "noise"}) {
  %table = graph.read @table : tensor<8x128xf32>
  %first = graph.read @first : !weight
  %second = graph.read @second : !weight
  %rows = graph.embedding %table, %ids : tensor<8x128xf32>, tensor<2xi64>
  %inner = graph.matmul %rows, %first : tensor<2x128xf32>, !weight
  %logits = graph.matmul %inner, %second : tensor<2x128xf32>, !weight
  %losses = graph.cross_entropy %logits, %labels : tensor<2x128xf32>, tensor<2xi64>
  %loss = graph.mean %losses over [0] : tensor<2xf32>
  %noise = graph.random : tensor<f32>
  return %loss, %noise : tensor<f32>, tensor<f32>
}

func.func @four(%ids: tensor<4xi64> {graph.name = "ids"},
    %labels: tensor<4xi64> {graph.name = "labels"})
    -> (tensor<f32>, tensor<f32> {graph.name = "noise"}) {
  %table = graph.read @table : tensor<8x128xf32>
  %first = graph.read @first : !weight
  %second = graph.read @second : !weight
  %rows = graph.embedding %table, %ids : tensor<8x128xf32>, tensor<4xi64>
  %inner = graph.matmul %rows, %first : tensor<4x128xf32>, !weight
  %logits = graph.matmul %inner, %second : tensor<4x128xf32>, !weight
  %losses = graph.cross_entropy %logits, %labels : tensor<4x128xf32>, tensor<4xi64>
  %loss = graph.mean %losses over [0] : tensor<4xf32>
  %noise = graph.random : tensor<f32>
  return %loss, %noise : tensor<f32>, tensor<f32>
}

func.func @eight(%ids: tensor<8xi64> {graph.name = "ids"},
    %labels: tensor<8xi64> {graph.name = "labels"})
    -> (tensor<f32>, tensor<f32> {graph.name = "noise"}) {
  %table = graph.read @table : tensor<8x128xf32>
  %first = graph.read @first : !weight
  %second = graph.read @second : !weight
  %rows = graph.embedding %table, %ids : tensor<8x128xf32>, tensor<8xi64>
  %inner = graph.matmul %rows, %first : tensor<8x128xf32>, !weight
  %logits = graph.matmul %inner, %second : tensor<8x128xf32>, !weight
  %losses = graph.cross_entropy %logits, %labels : tensor<8x128xf32>, tensor<8xi64>
  %loss = graph.mean %losses over [0] : tensor<8xf32>
  %noise = graph.random : tensor<f32>
  return %loss, %noise : tensor<f32>, tensor<f32>
}
