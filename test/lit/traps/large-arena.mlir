// A temporary of more than 4 GiB, which puts others at offsets beyond that.

// RUN: berth compile %s --threads 2 --budget 1TiB -o %t.generated
// RUN: grep -E '\{arena, (429[5-9]|4[3-9][0-9]{2})[0-9]{6}\}' %t.generated/model.cpp
// RUN: berth build %s --threads 2 --budget 1TiB | %{library} > %t.library
// RUN: cc -std=c11 -I %{root} %S/Inputs/large.c @%t.library -o %t
// RUN: %t run | FileCheck %s --match-full-lines

// Rows that are chosen at run time keep the tensor whole. Only the last lies past 4 GiB.
// CHECK-NOT: error
// CHECK:     run.sum 49152
!big = tensor<65544x16384xf32>
func.func @run(%rows: tensor<2xi64>) -> (tensor<f32> {graph.name = "sum"})
    attributes {graph.entry = "evaluate"} {
  %zeros = graph.constant dense<0.0> : !big
  %at = graph.reshape %rows : tensor<2xi64> to tensor<2x1xi64>
  %values = graph.constant dense<[[1.0], [2.0]]> : tensor<2x1xf32>
  %updates = graph.broadcast %values : tensor<2x1xf32> to tensor<2x16384xf32>
  %filled = graph.scatter_add %zeros, %at, %updates axis 0 : !big, tensor<2x1xi64>, tensor<2x16384xf32>
  %found = graph.embedding %filled, %rows : !big, tensor<2xi64>
  %sum = graph.sum %found over [0, 1] : tensor<2x16384xf32>
  return %sum : tensor<f32>
}
