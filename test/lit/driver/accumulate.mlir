// With accumulators, no gradient has memory of its own: not a tied weight's, and not in a loop over
// pieces of the batch. The weights take 16 MiB and 1 MiB, so a step below 1 MiB holds neither.

// DEFINE: %{plan} = berth plan %s --accumulate 4 --clip-norm 1 --skip-nonfinite --threads 1
// DEFINE: %{check} = %{python} -c "import json, sys; r = json.load(sys.stdin); \
// DEFINE:   train, update = r['entries']; \
// DEFINE:   assert r['accumulate'] == 4 and update['kind'] == 'update' and train['loops'], r; \
// DEFINE:   assert r['kinds']['accumulator'] == r['kinds']['trainable'] + 24, r; \
// DEFINE:   assert r['step_bytes'] - r['kinds']['workspace'] < 1 << 20, r"
// RUN: %{plan} --budget min --json | %{check}
// RUN: %{plan} --budget min --json --target cuda | %{check}
// RUN: %{plan} --data-parallel | FileCheck %s

// CHECK: 17.{{[01]}} MiB {{.*}}gradients summed for the update
// CHECK: Entry 'update'
// CHECK: The update follows every 4 training calls, once the ranks have added up 2 buckets.

// RUN: not berth plan %s --clip-norm 0 2>&1 | FileCheck %s --check-prefix=NORM
// NORM: --clip-norm is '0', but must be a positive number

graph.parameter @table trainable : tensor<8192x512xf32>
graph.parameter @mix trainable : tensor<512x512xf32>

func.func @train(%ids: tensor<256xi64>, %labels: tensor<256xi64>) -> tensor<f32> {
  %table = graph.read @table : tensor<8192x512xf32>
  %mix = graph.read @mix : tensor<512x512xf32>
  %rows = graph.embedding %table, %ids : tensor<8192x512xf32>, tensor<256xi64>
  %hidden = graph.matmul %rows, %mix : tensor<256x512xf32>, tensor<512x512xf32>
  %head = graph.transpose %table [1, 0] : tensor<8192x512xf32>
  %logits = graph.matmul %hidden, %head : tensor<256x512xf32>, tensor<512x8192xf32>
  %losses = graph.cross_entropy %logits, %labels : tensor<256x8192xf32>, tensor<256xi64>
  %loss = graph.mean %losses over [0] : tensor<256xf32>
  return %loss : tensor<f32>
}
