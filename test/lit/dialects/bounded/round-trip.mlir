// RUN: berth-opt %s | berth-opt | FileCheck %s
// RUN: berth-opt %s --mlir-print-op-generic | berth-opt | FileCheck %s

#batch = #bounded.size<batch[8]>
#length = #bounded.size<length[2, 512]>
!tokens = !bounded.tensor<#batch x #length x i64>

// CHECK-LABEL: @a_range_starts_at_1_unless_it_says_otherwise
// CHECK-SAME:  !bounded.tensor<batch[8] x length[2, 512] x 64 x f32>
// CHECK-SAME:  !bounded.tensor<count[0, 8] x i1>
func.func private @a_range_starts_at_1_unless_it_says_otherwise(
    !bounded.tensor<batch[1, 8] x #length x 64 x f32>, !bounded.tensor<count[0, 8] x i1>)

// CHECK-LABEL: @sizes_have_one_form
// CHECK-SAME:  !bounded.tensor<batch[8] * length[2, 512] - batch[8] x f32>
// CHECK-SAME:  !bounded.tensor<length[2, 512] * 2 + 1 x f32>
// CHECK-SAME:  !bounded.tensor<((length[2, 512] + 1) floordiv 4) x f32>
func.func private @sizes_have_one_form(
    !bounded.tensor<(#length - 1) * #batch x f32>,
    !bounded.tensor<(4 * #length + 3) floordiv 2 x f32>,
    !bounded.tensor<(#length + 1) floordiv 2 floordiv 2 x f32>)

// CHECK-LABEL: @a_tensor_whose_sizes_cannot_vary_is_builtin(tensor<3x0xf32>, tensor<f32>)
func.func private @a_tensor_whose_sizes_cannot_vary_is_builtin(
    !bounded.tensor<fixed[3, 3] x #batch - #batch x f32>, !bounded.tensor<f32>)

// CHECK-LABEL: @results_follow_from_sizes
func.func @results_follow_from_sizes(%tokens: !tokens, %mask: !bounded.tensor<#batch x i1>)
    -> (!bounded.tensor<#batch x #length - 1 x i64>, !bounded.tensor<#batch x 2 * #length x i64>,
        !bounded.tensor<#batch x (#length + 1) floordiv 2 x i64>) {
  // CHECK: graph.slice %{{.*}} axis 1 from 1 to length[2, 512] :
  %targets = graph.slice %tokens axis 1 from 1 to #length : !tokens
  %even = graph.slice %tokens axis 1 from 0 to #length step 2 : !tokens
  // CHECK: graph.pad %{{.*}} axis 1 before 0 after length[2, 512] :
  %twice = graph.pad %tokens axis 1 before 0 after #length : !tokens
  // CHECK: graph.check_index %{{.*}} from -length[2, 512] to length[2, 512] :
  graph.check_index %tokens from -#length to #length : !tokens
  // CHECK: graph.size batch[8] * length[2, 512]
  %positions = graph.size #batch * #length
  // CHECK: graph.constant dense<1> : !bounded.tensor<batch[8] x length[2, 512] x i64>
  %ones = graph.constant dense<1> : !tokens
  // CHECK: graph.nonzero %{{.*}} : !bounded.tensor<batch[8] x i1> to !bounded.tensor<count[0, 8] x i64>
  %chosen = graph.nonzero %mask : !bounded.tensor<#batch x i1> to !bounded.tensor<count[0, 8] x i64>
  return %targets, %twice, %even
      : !bounded.tensor<#batch x #length - 1 x i64>, !bounded.tensor<#batch x 2 * #length x i64>,
        !bounded.tensor<#batch x (#length + 1) floordiv 2 x i64>
}
