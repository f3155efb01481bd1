// RUN: berth-opt %s --widen-halves=target=cuda --simplify=expand-layers \
// RUN:   --fold-into-routines=target=cuda | FileCheck %s --check-prefix=GPU
// RUN: berth-opt %s --widen-halves --simplify=expand-layers --fold-into-routines \
// RUN:   | FileCheck %s --check-prefix=CPU

// GPU-LABEL: func.func @half
// GPU-NOT:   graph.cast
// GPU:       graph.convolution_forward {{.*}} to tensor<1x1x6x4xbf16>
// CPU-LABEL: func.func @half
// CPU:       graph.convolution_forward {{.*}}xbf16>, tensor<4x2x1x3xbf16> to tensor<1x1x6x4xf32>
// CPU:       graph.cast {{.*}}xbf16>
func.func @half(%x: tensor<1x2x8xbf16>, %w: tensor<4x2x3xbf16>) -> tensor<1x4x6xbf16>
    attributes {graph.entry = "evaluate"} {
  %y = graph.convolution %x, %w : tensor<1x2x8xbf16>, tensor<4x2x3xbf16>
  return %y : tensor<1x4x6xbf16>
}

// A routine's factors have one type.
// CPU-LABEL: func.func @unlike
// CPU:       graph.convolution_forward {{.*}}xf32>, tensor<4x2x1x3xf32> to
func.func @unlike(%x: tensor<1x2x8xbf16>, %w: tensor<4x2x3xf16>) -> tensor<1x4x6xf32>
    attributes {graph.entry = "evaluate"} {
  %wide_x = graph.cast %x : tensor<1x2x8xbf16> to tensor<1x2x8xf32>
  %wide_w = graph.cast %w : tensor<4x2x3xf16> to tensor<4x2x3xf32>
  %y = graph.convolution %wide_x, %wide_w : tensor<1x2x8xf32>, tensor<4x2x3xf32>
  return %y : tensor<1x4x6xf32>
}

// Only the CPU's routine takes an addend.
// GPU-LABEL: func.func @biased
// GPU:       graph.add
// CPU-LABEL: func.func @biased
// CPU-NOT:   graph.add
func.func @biased(%x: tensor<1x2x8xf32>, %w: tensor<4x2x3xf32>, %b: tensor<4x1xf32>)
    -> tensor<1x4x6xf32> attributes {graph.entry = "evaluate"} {
  %y = graph.convolution %x, %w : tensor<1x2x8xf32>, tensor<4x2x3xf32>
  %z = graph.add %y, %b : tensor<1x4x6xf32>, tensor<4x1xf32>
  return %z : tensor<1x4x6xf32>
}
