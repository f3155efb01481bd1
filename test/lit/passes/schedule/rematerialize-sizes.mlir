// Tensors count at their bounds: 1024 bytes that are saved, a workspace of 4096, and 64 each for
// the count and a result make a peak of 5248.
// RUN: berth-opt %s --rematerialize=limit=5248 | not grep plan.redone
// RUN: berth-opt %s --rematerialize=limit=5247 --assign-buffers --compute-liveness --pack-arena \
// RUN:   --verify-plan | FileCheck %s

// What is computed again takes the count that it had.
// CHECK: %[[COUNT:.*]] = plan.launch @count(
// CHECK: plan.launch @choose(%[[X:[0-9]+]], %[[COUNT]])
// CHECK: plan.launch @wide(
// CHECK: plan.launch @choose(%[[X]], %[[COUNT]]) {{.*}}plan.redone

#n = #bounded.size<n[256]>
#count = #bounded.size<count[0, 256]>
#counts = #bounded.sizes<[#count]>
!all = !bounded.tensor<#n x f32>
!some = !bounded.tensor<#count x f32>
!s = tensor<f32>
!i = tensor<i64>
#all = #plan.view<[#n] by [1] at 0>
#some = #plan.view<[#count] by [1] at 0>
#s = #plan.view<[] by [] at 0>

module attributes {plan.sizes = #bounded.sizes<[#n]>} {
plan.binding @x input : !all
plan.binding @out output : !s
plan.routine @count : (!all) -> !i calls "k" with "S" [] views [#all, #s] {flops = 1000000}
plan.routine @choose : (!all, !i) -> !some calls "k" with "S" [] views [#all, #some]
    {plan.counts = #counts}
plan.routine @check : (!some, !i) -> () calls "k" with "S" [] views [#some] {plan.counts = #counts}
plan.routine @wide : (!all) -> !s calls "k" with "S" [] views [#all, #s] {workspace_bytes = 4096}
plan.routine @use : (!some, !s, !i) -> !s calls "k" with "S" [] views [#some, #s, #s]
    {plan.counts = #counts}

plan.entry @train train {
  %x = plan.read @x : !all
  %count = plan.launch @count(%x) : (!all) -> !i
  %chosen = plan.launch @choose(%x, %count) : (!all, !i) -> !some
  plan.launch @check(%chosen, %count) : (!some, !i) -> ()
  plan.boundary
  %s = plan.launch @wide(%x) : (!all) -> !s
  %r = plan.launch @use(%chosen, %s, %count) : (!some, !s, !i) -> !s
  plan.write @out, %r : !s
  plan.return
}
}
