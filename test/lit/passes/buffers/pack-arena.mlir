// RUN: berth-opt %s --split-input-file --pack-arena --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: berth-opt %s --split-input-file --pack-arena=target=cuda --verify-diagnostics \
// RUN:   | FileCheck %s --check-prefixes=CHECK,CUDA

// CPU:  plan.alignment = 64
// CUDA: plan.alignment = 256

// CHECK-LABEL: plan.entry @buffers_that_are_live_together_lie_apart
// CHECK-SAME:  arena_bytes = 768
// CHECK-NEXT:  plan.alloc 512 live [0, 3] at 0
// CHECK-NEXT:  plan.alloc 256 live [2, 4] at 512
plan.entry @buffers_that_are_live_together_lie_apart train {
  %a = plan.alloc 512 live [0, 3]
  %b = plan.alloc 256 live [2, 4]
  plan.return
}

// Entries never run at once, so this one starts from 0 too.
// CHECK-LABEL: plan.entry @buffers_that_follow_each_other_share_bytes
// CHECK-SAME:  arena_bytes = 512
// CHECK-NEXT:  plan.alloc 512 live [0, 2] at 0
// CHECK-NEXT:  plan.alloc 256 live [2, 4] at 0
plan.entry @buffers_that_follow_each_other_share_bytes train {
  %a = plan.alloc 512 live [0, 2]
  %b = plan.alloc 256 live [2, 4]
  plan.return
}

// 100 and 4 round up to 128 and 64, or to 256 each.
// CHECK-LABEL: plan.entry @offsets_are_aligned
// CPU-SAME:    arena_bytes = 192
// CUDA-SAME:   arena_bytes = 512
// CHECK-NEXT:  plan.alloc 100 live [0, 1] at 0
// CPU-NEXT:    plan.alloc 4 live [0, 1] at 128
// CUDA-NEXT:   plan.alloc 4 live [0, 1] at 256
plan.entry @offsets_are_aligned train {
  %a = plan.alloc 100 live [0, 1]
  %b = plan.alloc 4 live [0, 1]
  plan.return
}

// b and c lie side by side where a was, under the buffer that outlives them all: 1024 + 256.
// CHECK-LABEL: plan.entry @freed_bytes_are_split
// CHECK-SAME:  arena_bytes = 1280
plan.entry @freed_bytes_are_split train {
  %kept = plan.alloc 256 live [0, 4]
  %a = plan.alloc 1024 live [0, 2]
  %b = plan.alloc 512 live [2, 4]
  %c = plan.alloc 512 live [2, 4]
  plan.return
}

// At most 768 + 512 bytes are live. With both large buffers at offset 0, the two between them would
// need 768 + 512 + 512.
// CHECK-LABEL: plan.entry @largest_first_is_not_enough
// CHECK-SAME:  arena_bytes = 1280
plan.entry @largest_first_is_not_enough train {
  %a = plan.alloc 768 live [0, 1]
  %b = plan.alloc 512 live [0, 2]
  %c = plan.alloc 512 live [1, 3]
  %d = plan.alloc 768 live [2, 3]
  plan.return
}

// 5 GiB + 3 GiB.
// CHECK-LABEL: plan.entry @offsets_pass_four_gibibytes
// CHECK-SAME:  arena_bytes = 8589934592
// CHECK:       plan.alloc 3221225472 live [0, 1] at 5368709120
plan.entry @offsets_pass_four_gibibytes train {
  %a = plan.alloc 5368709120 live [0, 1]
  %b = plan.alloc 3221225472 live [0, 1]
  plan.return
}

// CHECK-LABEL: plan.entry @no_buffers_take_no_arena
// CHECK-SAME:  arena_bytes = 0
plan.entry @no_buffers_take_no_arena train {
  plan.return
}

// -----

plan.entry @liveness_comes_first train {
  // expected-error @below {{has no live range yet: run compute-liveness first}}
  %a = plan.alloc 128
  plan.return
}
