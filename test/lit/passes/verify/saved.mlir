// RUN: berth-opt %s --verify-plan --verify-diagnostics

!t = tensor<32xf32>
#all = #plan.view<[32] by [1] at 0>

module attributes {plan.alignment = 64} {
plan.binding @input input : !t
plan.binding @empty output : tensor<0xf32>
plan.binding @saved saved : tensor<128xi8>
plan.routine @map : (!t) -> !t calls "map" with "S" [] views [#all, #all]

// An output without elements needs no write.
plan.entry @forward_writes_the_block forward attributes {arena_bytes = 0, outputs = [@empty]} {
  %x = plan.read @input : !t
  %block = plan.bound @saved
  %y = plan.launch @map(%x) into (%block) : (!t) -> !t
  plan.write @saved, %y : !t
  plan.return
}

plan.entry @backward_writes_the_block backward attributes {arena_bytes = 0} {
  %x = plan.read @input : !t
  %block = plan.bound @saved
  // expected-error @below {{puts result 0 in bytes [0, 128) of @saved, whose role is saved}}
  %y = plan.launch @map(%x) into (%block) : (!t) -> !t
  plan.write @saved, %y : !t
  plan.return
}
}
