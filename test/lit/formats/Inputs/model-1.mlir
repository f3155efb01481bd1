// A model in version 1 of the graph format. Never edit it: later releases must open it as it is.

module attributes {graph.version = 1} {

graph.parameter @embed.weight trainable : tensor<7x4xf32> = #graph.normal<0.5> {aliases = ["head.weight"]}
graph.parameter @mix.weight frozen : tensor<4x4xf32>

func.func @train(%tokens: tensor<4x3xi64> {graph.name = "tokens"},
                 %labels: tensor<4x3xi64> {graph.name = "labels"}) -> tensor<f32> {
  %table = graph.read @embed.weight : tensor<7x4xf32>
  %mix = graph.read @mix.weight : tensor<4x4xf32>
  %x = graph.embedding %table, %tokens : tensor<7x4xf32>, tensor<4x3xi64>
  %kept = graph.dropout %x probability 0.25 : tensor<4x3x4xf32>
  %mixed = graph.matmul %kept, %mix : tensor<4x3x4xf32>, tensor<4x4xf32>
  %hidden = graph.tanh %mixed : tensor<4x3x4xf32>
  %head = graph.transpose %table [1, 0] : tensor<7x4xf32>
  %logits = graph.matmul %hidden, %head : tensor<4x3x4xf32>, tensor<4x7xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<4x3x7xf32>, tensor<4x3xi64>
  %loss = graph.mean %losses over [0, 1] : tensor<4x3xf32>
  return %loss : tensor<f32>
}

func.func @train_1(%tokens: tensor<1x3xi64> {graph.name = "tokens"},
                 %labels: tensor<1x3xi64> {graph.name = "labels"}) -> tensor<f32>
    attributes {graph.variant_of = @train} {
  %table = graph.read @embed.weight : tensor<7x4xf32>
  %mix = graph.read @mix.weight : tensor<4x4xf32>
  %x = graph.embedding %table, %tokens : tensor<7x4xf32>, tensor<1x3xi64>
  %kept = graph.dropout %x probability 0.25 : tensor<1x3x4xf32>
  %mixed = graph.matmul %kept, %mix : tensor<1x3x4xf32>, tensor<4x4xf32>
  %hidden = graph.tanh %mixed : tensor<1x3x4xf32>
  %head = graph.transpose %table [1, 0] : tensor<7x4xf32>
  %logits = graph.matmul %hidden, %head : tensor<1x3x4xf32>, tensor<4x7xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<1x3x7xf32>, tensor<1x3xi64>
  %loss = graph.mean %losses over [0, 1] : tensor<1x3xf32>
  return %loss : tensor<f32>
}

func.func @train_2(%tokens: tensor<2x5xi64> {graph.name = "tokens"},
                 %labels: tensor<2x5xi64> {graph.name = "labels"}) -> tensor<f32>
    attributes {graph.variant_of = @train} {
  %table = graph.read @embed.weight : tensor<7x4xf32>
  %mix = graph.read @mix.weight : tensor<4x4xf32>
  %x = graph.embedding %table, %tokens : tensor<7x4xf32>, tensor<2x5xi64>
  %kept = graph.dropout %x probability 0.25 : tensor<2x5x4xf32>
  %mixed = graph.matmul %kept, %mix : tensor<2x5x4xf32>, tensor<4x4xf32>
  %hidden = graph.tanh %mixed : tensor<2x5x4xf32>
  %head = graph.transpose %table [1, 0] : tensor<7x4xf32>
  %logits = graph.matmul %hidden, %head : tensor<2x5x4xf32>, tensor<4x7xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<2x5x7xf32>, tensor<2x5xi64>
  %loss = graph.mean %losses over [0, 1] : tensor<2x5xf32>
  return %loss : tensor<f32>
}

}
