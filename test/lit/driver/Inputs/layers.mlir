// A frozen layer, then a trainable one, then two more that are frozen; only half the rows count.

!x = tensor<256x64xf32>
!w = tensor<64x64xf32>

graph.parameter @layers.0.weight frozen : !w = #graph.normal<0.1>
graph.parameter @layers.1.weight trainable : !w = #graph.normal<0.1>
graph.parameter @layers.2.weight frozen : !w = #graph.normal<0.1>
graph.parameter @layers.10.weight frozen : !w = #graph.normal<0.1> {aliases = ["head.weight"]}

func.func @train(%x: !x) -> tensor<f32> {
  %w0 = graph.read @layers.0.weight : !w
  %w1 = graph.read @layers.1.weight : !w
  %w2 = graph.read @layers.2.weight : !w
  %w3 = graph.read @layers.10.weight : !w
  %first = graph.matmul %x, %w0 : !x, !w
  %bent = graph.gelu %first : !x
  %unused = graph.exp %bent : !x
  %second = graph.matmul %bent, %w1 : !x, !w
  %cut = graph.relu %second : !x
  %third = graph.matmul %cut, %w2 : !x, !w
  %normal = graph.normalize %third over [0] epsilon 1.0e-5 : !x
  %last = graph.matmul %normal, %w3 : !x, !w
  %half = graph.slice %last axis 0 from 0 to 128 : !x
  %square = graph.mul %half, %half : tensor<128x64xf32>
  %loss = graph.mean %square over [0, 1] : tensor<128x64xf32>
  return %loss : tensor<f32>
}
