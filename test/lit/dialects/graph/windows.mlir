// RUN: berth-opt %s --split-input-file --verify-diagnostics | berth-opt --split-input-file \
// RUN:   | FileCheck %s

// Convolution and pooling parse and print. Each result is returned, which checks its inferred type.

// CHECK-LABEL: func.func @sound
func.func @sound(%x: tensor<2x4x9x8xf32>, %w: tensor<6x2x3x2xf32>, %line: tensor<2x4x5xf32>,
                 %v: tensor<4x3x2xf32>)
    -> (tensor<2x6x4x7xf32>, tensor<2x6x11xf32>, tensor<2x4x5x4xf32>, tensor<2x4x3xf32>) {
  // (9 + 1 + 1 - 5) / 2 + 1 = 4 rows, and 8 - 2 + 1 = 7 columns.
  // CHECK-NEXT: graph.convolution %arg0, %arg1 stride [2, 1] before [1, 0] after [1, 0] dilation [2, 1] groups 2 :
  %a = graph.convolution %x, %w stride [2, 1] before [1, 0] after [1, 0] dilation [2, 1] groups 2
      : tensor<2x4x9x8xf32>, tensor<6x2x3x2xf32>
  // (5 - 1) * 2 + 2 + 1 = 11.
  // CHECK-NEXT: graph.transposed_convolution %arg2, %arg3 stride [2] after [-1] groups 2 :
  %b = graph.transposed_convolution %line, %v stride [2] after [-1] groups 2
      : tensor<2x4x5xf32>, tensor<4x3x2xf32>
  // CHECK-NEXT: graph.max_pool %arg0 window [2, 2] stride [2, 2] after [1, 0] :
  %c = graph.max_pool %x window [2, 2] stride [2, 2] after [1, 0] : tensor<2x4x9x8xf32>
  // CHECK-NEXT: graph.average_pool %arg2 window [3] :
  %d = graph.average_pool %line window [3] : tensor<2x4x5xf32>
  return %a, %b, %c, %d
      : tensor<2x6x4x7xf32>, tensor<2x6x11xf32>, tensor<2x4x5x4xf32>, tensor<2x4x3xf32>
}

// -----

func.func @three_spatial_axes(%x: tensor<1x1x4x4x4xf32>) {
  // expected-error @below {{the input must have rank 3 or 4}}
  %y = graph.max_pool %x window [2, 2, 2] : tensor<1x1x4x4x4xf32>
  return
}

// -----

func.func @empty_window(%x: tensor<1x1x4xf32>, %w: tensor<1x1x0xf32>) {
  // expected-error @below {{the weight has an empty axis}}
  %y = graph.convolution %x, %w : tensor<1x1x4xf32>, tensor<1x1x0xf32>
  return
}

// -----

func.func @ranks(%x: tensor<1x1x4xf32>, %w: tensor<1x1x2x2xf32>) {
  // expected-error @below {{their ranks differ}}
  %y = graph.convolution %x, %w : tensor<1x1x4xf32>, tensor<1x1x2x2xf32>
  return
}

// -----

func.func @channels(%x: tensor<1x4x4xf32>, %w: tensor<6x3x2xf32>) {
  // expected-error @below {{the weight takes 6 channels, not 4}}
  %y = graph.convolution %x, %w groups 2 : tensor<1x4x4xf32>, tensor<6x3x2xf32>
  return
}

// -----

func.func @groups(%x: tensor<1x4x4xf32>, %w: tensor<6x1x2xf32>) {
  // expected-error @below {{does not divide into 4 groups}}
  %y = graph.convolution %x, %w groups 4 : tensor<1x4x4xf32>, tensor<6x1x2xf32>
  return
}

// -----

func.func @one_stride_for_two_axes(%x: tensor<1x1x4x4xf32>) {
  // expected-error @below {{stride [2] needs a number for each of the 2 spatial axes}}
  %y = graph.average_pool %x window [2, 2] stride [2] : tensor<1x1x4x4xf32>
  return
}

// -----

func.func @zero_stride(%x: tensor<1x1x4xf32>) {
  // expected-error @below {{stride must be from 1 to 2^20, not 0}}
  %y = graph.max_pool %x window [2] stride [0] : tensor<1x1x4xf32>
  return
}

// -----

func.func @window_too_wide(%x: tensor<1x1x4xf32>) {
  // expected-error @below {{a window that spans 7 does not fit in the 5 padded positions along axis 2}}
  %y = graph.max_pool %x window [3] before [1] dilation [3] : tensor<1x1x4xf32>
  return
}

// -----

func.func @all_cropped(%x: tensor<1x1x2xf32>, %w: tensor<1x1x2xf32>) {
  // expected-error @below {{cropping 3 of 3 positions leaves none along axis 2}}
  %y = graph.transposed_convolution %x, %w before [1] after [2] : tensor<1x1x2xf32>, tensor<1x1x2xf32>
  return
}
