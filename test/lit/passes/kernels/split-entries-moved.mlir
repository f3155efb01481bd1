// RUN: berth-opt %s --split-entries --verify-diagnostics | FileCheck %s
// RUN: berth-opt %s --split-entries=target=cuda | FileCheck %s --check-prefix=CUDA

// Earlier passes may move launches across a boundary, and share them between backwards.

!t = tensor<5xf32>
#all = #plan.view<[5] by [1] at 0>

plan.binding @f.x input : !t
plan.binding @f.y output : !t
plan.binding @f.y.grad input : !t
plan.binding @f.x.grad output : !t
plan.binding @w.grad gradient : !t
// Two tensors of 20 bytes, each at an aligned offset.
// CHECK: plan.binding @f.saved saved : tensor<128xi8>
// CUDA:  plan.binding @f.saved saved : tensor<512xi8>
plan.binding @f.saved saved : tensor<0xi8>

plan.routine @kept : (!t) -> !t calls "map" with "S" [] views [#all, #all]
plan.routine @early : (!t) -> !t calls "map" with "S" [] views [#all, #all]
plan.routine @late : (!t) -> !t calls "map" with "S" [] views [#all, #all]
plan.routine @join : (!t, !t) -> !t calls "zip" with "S" [] views [#all, #all, #all]

// CHECK-LABEL: plan.entry @f.forward
// CHECK-NEXT:  plan.read @f.x :
// CHECK-NEXT:  %[[A:.*]] = plan.launch @kept
// CHECK-NEXT:  %[[B:.*]] = plan.launch @kept
// CHECK-NEXT:  %[[Y:.*]] = plan.launch @late
// CHECK-NEXT:  plan.write @f.y, %[[Y]]
// CHECK-NEXT:  plan.write @f.saved, %[[A]]
// CHECK-NEXT:  plan.write @f.saved at 64, %[[B]]
// CHECK-NEXT:  return

// CHECK-LABEL: plan.entry @f.first
// CHECK-NEXT:  plan.read @f.y.grad
// CHECK-NEXT:  plan.launch @early
// CHECK-NEXT:  plan.read @f.saved :
// CHECK-NEXT:  plan.launch @join
// CHECK-NEXT:  plan.write @f.x.grad, %{{[0-9]+}} :

// CHECK-LABEL: plan.entry @f.second
// CHECK-NEXT:  plan.read @f.y.grad
// CHECK-NEXT:  plan.launch @early
// CHECK-NEXT:  plan.read @f.saved at 64
// CHECK-NEXT:  plan.launch @join
// CHECK-NEXT:  plan.write @w.grad,
plan.entry @f split attributes {inputs = [@f.x], outputs = [@f.y],
    saved = @f.saved, backwards = [{name = "f.first", cotangents = [@f.y.grad]},
                                             {name = "f.second", cotangents = [@f.y.grad]}]} {
  %x = plan.read @f.x : !t
  %g = plan.read @f.y.grad : !t
  %a = plan.launch @kept(%x) : (!t) -> !t
  %shared = plan.launch @early(%g) : (!t) -> !t
  %b = plan.launch @kept(%a) : (!t) -> !t
  plan.boundary
  %y = plan.launch @late(%b) : (!t) -> !t
  %dx = plan.launch @join(%shared, %a) : (!t, !t) -> !t
  plan.boundary
  %dw = plan.launch @join(%shared, %b) : (!t, !t) -> !t
  plan.write @f.y, %y : !t
  plan.write @f.x.grad, %dx {plan.backward = 0} : !t
  plan.write @w.grad, %dw {plan.backward = 1} : !t
  plan.return
}
