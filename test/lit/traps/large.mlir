// Kernels and routines reach past 2^31 elements and 8 GiB, on pages of which few are ever written.
// Row 32770 of the table starts past 4 GiB, and row 65540 past 2^31 elements.

// DEFINE: %{link} = cc -std=c11 -I %{root} %S/Inputs/large.c @%t.library -o %t
// RUN: berth build %s --threads 2 | %{library} > %t.library
// RUN: %{link} && %t store look sweep | FileCheck %s --check-prefixes=CHECK,CPU --match-full-lines
// RUN: %{simulated} berth build %s --target cuda | %{library} > %t.library
// RUN: %{link} && %t store look | FileCheck %s --match-full-lines

!table = tensor<65544x32768xf32>
!rows = tensor<2xi64>
!s = tensor<f32>
graph.buffer @table : !table = dense<0.0>
// In a block that holds both, this lies after the table.
graph.buffer @behind : !s = dense<0.0>

// Fills the two rows with ones and with twos.
// CHECK-NOT: error
// CHECK:     store.behind 1
func.func @store() -> (!s {graph.name = "behind"}) attributes {graph.entry = "evaluate"} {
  %table = graph.read @table : !table
  %at = graph.constant dense<[[32770], [65540]]> : tensor<2x1xi64>
  %values = graph.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %updates = graph.broadcast %values : tensor<2x1xf32> to tensor<2x32768xf32>
  %filled = graph.scatter_add %table, %at, %updates axis 0 : !table, tensor<2x1xi64>, tensor<2x32768xf32>
  graph.write @table, %filled : !table

  %behind = graph.read @behind : !s
  %one = graph.constant dense<1.0> : !s
  %count = graph.add %behind, %one : !s
  graph.write @behind, %count : !s
  return %count : !s
}

func.func @look(%rows: !rows)
    -> (!s {graph.name = "embedding"}, !s {graph.name = "slice"}, !s {graph.name = "column"},
        !s {graph.name = "strided_product"}, !s {graph.name = "deep_product"},
        !s {graph.name = "attention"}, !s {graph.name = "differing"})
    attributes {graph.entry = "evaluate"} {
  %table = graph.read @table : !table

  // CHECK-NEXT: look.embedding 98304
  %found = graph.embedding %table, %rows : !table, !rows
  %embedding = graph.sum %found over [0, 1] : tensor<2x32768xf32>

  // CHECK-NEXT: look.slice 65536
  %last = graph.slice %table axis 0 from 65540 to 65544 : !table
  %slice = graph.sum %last over [0, 1] : tensor<4x32768xf32>

  // CHECK-NEXT: look.column 6
  %narrow = graph.slice %table axis 1 from 32766 to 32768 : !table
  %column = graph.sum %narrow over [0, 1] : tensor<65544x2xf32>

  // Rows 0, 32770 and 65540 times one another: (0 + 1 + 2)^2 * 32768.
  // CHECK-NEXT: look.strided_product 294912
  %three = graph.slice %table axis 0 from 0 to 65544 step 32770 : !table
  %threeT = graph.transpose %three [1, 0] : tensor<3x32768xf32>
  %gram = graph.matmul %three, %threeT : tensor<3x32768xf32>, tensor<32768x3xf32>
  %strided = graph.sum %gram over [0, 1] : tensor<3x3xf32>

  // Each of the four elements is 1 + 4.
  // CHECK-NEXT: look.deep_product 20
  %narrowT = graph.transpose %narrow [1, 0] : tensor<65544x2xf32>
  %square = graph.matmul %narrowT, %narrow : tensor<2x65544xf32>, tensor<65544x2xf32>
  %deep = graph.sum %square over [0, 1] : tensor<2x2xf32>

  // The query of zeros takes the mean of the rows, and the others take the last: (1 + 2 + 2) * 64.
  // CHECK-NEXT: look.attention 320
  %short = graph.slice %three axis 1 from 0 to 64 : tensor<3x32768xf32>
  %heads = graph.reshape %short : tensor<3x64xf32> to tensor<1x1x3x64xf32>
  %seen = graph.attention %heads, %heads, %heads
      : tensor<1x1x3x64xf32>, tensor<1x1x3x64xf32>, tensor<1x1x3x64xf32>
  %attention = graph.sum %seen over [0, 1, 2, 3] : tensor<1x1x3x64xf32>

  // Random numbers that lie 2^32 elements apart are not the same.
  // CHECK-NEXT: look.differing 64
  %noise = graph.random : tensor<67108865x64xf32>
  %early = graph.slice %noise axis 0 from 0 to 1 : tensor<67108865x64xf32>
  %late = graph.slice %noise axis 0 from 67108864 to 67108865 : tensor<67108865x64xf32>
  %differs = graph.compare ne %early, %late : tensor<1x64xf32>
  %ones = graph.cast %differs : tensor<1x64xi1> to tensor<1x64xf32>
  %differing = graph.sum %ones over [0, 1] : tensor<1x64xf32>
  return %embedding, %slice, %column, %strided, %deep, %attention, %differing : !s, !s, !s, !s, !s, !s, !s
}

// One loop over every element, which would take the simulator minutes.
// CPU-NEXT: sweep.sum 98304
func.func @sweep() -> (!s {graph.name = "sum"}) attributes {graph.entry = "evaluate"} {
  %table = graph.read @table : !table
  %sum = graph.sum %table over [0, 1] : !table
  return %sum : !s
}
