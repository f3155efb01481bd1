// RUN: berth-opt %s --split-input-file --inline-calls --verify-diagnostics \
// RUN:   --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --implicit-check-not=func.func

// A module path runs through each call: its own name, or else its callee's, numbered if need be.
// CHECK-LABEL: func.func @paths
// CHECK-SAME:  (%[[X:[^:]+]]:
// CHECK-NEXT:  %[[A:.+]] = graph.exp %[[X]] {{.*}} loc("h.0.inner.0.act"(callsite("m.py":1:1 at callsite(
// CHECK-NEXT:  %[[B:.+]] = graph.exp %[[A]] {{.*}} loc("h.0.inner.1.act"(
// CHECK-NEXT:  %[[C:.+]] = graph.exp %[[B]] {{.*}} loc("inner.act"(
// CHECK-NEXT:  return %[[C]], %[[X]]
!t = tensor<f32>
func.func @paths(%x: !t) -> (!t, !t) {
  %a, %same = call @outer(%x) : (!t) -> (!t, !t) loc("h.0"("m.py":9:1))
  %b = call @inner(%a) : (!t) -> !t
  return %b, %same : !t, !t
}
func.func private @outer(%x: !t) -> (!t, !t) {
  %a = call @inner(%x) : (!t) -> !t
  %b = call @inner(%a) : (!t) -> !t
  return %b, %x : !t, !t
}
func.func @inner(%x: !t) -> !t {
  %y = graph.exp %x : !t loc("act"("m.py":1:1))
  return %y : !t
}
func.func private @unused() {
  return
}

// -----

// An entry may be called too.
// CHECK-LABEL: func.func @names_its_inputs
// CHECK-LABEL: func.func private @marked
// CHECK-LABEL: func.func @caller
// CHECK-NEXT:  return
func.func @names_its_inputs(%x: tensor<f32> {graph.name = "x"}) {
  return
}
func.func private @marked() attributes {graph.entry = "evaluate"} {
  return
}
func.func @caller(%x: tensor<f32>) {
  call @names_its_inputs(%x) : (tensor<f32>) -> ()
  call @marked() : () -> ()
  return
}

// -----

// CHECK-LABEL: func.func private @alone
func.func private @alone() {
  return
}

// -----

func.func @even() {
  call @odd() : () -> ()
  return
}
func.func private @odd() {
  // expected-error @below {{this call recurs: @even calls @odd calls @even}}
  call @even() : () -> ()
  return
}

// -----

func.func private @declared()
func.func @train() {
  // expected-error @below {{@declared is called, so it needs a body}}
  call @declared() : () -> ()
  return
}

// -----

// expected-error @below {{only the inputs of an entry can be graph.wrt}}
func.func private @helper(%x: tensor<f32> {graph.wrt}) {
  return
}
func.func @train(%x: tensor<f32>) {
  call @helper(%x) : (tensor<f32>) -> ()
  return
}
