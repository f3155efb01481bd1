// RUN: berth plan %s --json --threads 3 > %t.json
// RUN: FileCheck %s < %t.json
// RUN: berth plan %s --threads 3 | FileCheck %s --check-prefix=TEXT

// The parts add up, and the entries share one arena.
// RUN: %{python} -c "import json; r = json.load(open('%t.json')); total = r['total_bytes']; \
// RUN:   assert total == r['persistent_bytes'] + r['step_bytes'] == sum(r['kinds'].values()); \
// RUN:   assert r['arena_bytes'] == max(entry['arena_bytes'] for entry in r['entries'])"

// Planning is deterministic.
// RUN: berth plan %s --json --threads 3 | diff - %t.json

graph.parameter @a frozen : tensor<16x32xf32> = #graph.normal<0.1>
graph.parameter @b trainable : tensor<32x4xf32> = #graph.normal<0.1>

// CHECK:      "entries": [
// One product: 2 * 2 * 16 * 32.
// CHECK:        "flops": 2048,
// CHECK:        "kind": "evaluate",
// CHECK:        "name": "features",
// CHECK:        "saved_bytes": 0,
func.func @features(%x: tensor<2x16xf32>) -> tensor<2x32xf32> attributes {graph.entry = "evaluate"} {
  %a = graph.read @a : tensor<16x32xf32>
  %h = graph.matmul %x, %a : tensor<2x16xf32>, tensor<16x32xf32>
  return %h : tensor<2x32xf32>
}

// Forward is 2 * 8 * (16 * 32 + 32 * 4); backward adds only b's gradient, 2 * 8 * 32 * 4.
// CHECK:        "flops": 12288,
// CHECK:        "kind": "train",
func.func @train(%x: tensor<8x16xf32>) -> tensor<f32> {
  %a = graph.read @a : tensor<16x32xf32>
  %b = graph.read @b : tensor<32x4xf32>
  %h = graph.matmul %x, %a : tensor<8x16xf32>, tensor<16x32xf32>
  %y = graph.matmul %h, %b : tensor<8x32xf32>, tensor<32x4xf32>
  %square = graph.mul %y, %y : tensor<8x4xf32>
  %loss = graph.mean %square over [0, 1] : tensor<8x4xf32>
  return %loss : tensor<f32>
}

// The main entry is the one that trains, though it is not the first.
// CHECK:      "entry": "train",
// CHECK-NEXT: "estimated_seconds":
// CHECK-NEXT: "extra_flops": 0,
// CHECK-NEXT: "flops": 12288,
// CHECK:      "frozen": 2048,
// CHECK:      "input": 640,
// CHECK:      "trainable": 512,
// CHECK:      "target": "cpu",
// CHECK-NEXT: "threads": 3,
// CHECK:      "version": 1

// TEXT: in all ({{.*}} bytes), planned for 3 CPU threads
// TEXT: 2.0 KiB    frozen weights
// TEXT: 2.0 KiB  frozen     f32[16, 32] a{{$}}
// TEXT: Entry 'features': 1 launch, 2.0 kFLOP
// TEXT: Entry 'train': {{[0-9]+}} launches, 12.3 kFLOP
