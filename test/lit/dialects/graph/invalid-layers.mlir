// RUN: berth-opt %s --split-input-file --verify-diagnostics

// Layers whose operands do not fit. round-trip.mlir has the good twin of each.

func.func @matmul_vector(%x: tensor<8x4xf32>, %w: tensor<4xf32>) {
  // expected-error @below {{both need rank 2 or more}}
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<4xf32>
  return
}

// -----

func.func @matmul_inner_sizes(%x: tensor<8x4xf32>, %w: tensor<5x2xf32>) {
  // expected-error @below {{cannot multiply 'tensor<8x4xf32>' by 'tensor<5x2xf32>': 4 columns against 5 rows}}
  %y = graph.matmul %x, %w : tensor<8x4xf32>, tensor<5x2xf32>
  return
}

// -----

func.func @matmul_batches(%x: tensor<2x8x4xf32>, %w: tensor<3x4x2xf32>) {
  // expected-error @below {{the batch axes do not broadcast}}
  %y = graph.matmul %x, %w : tensor<2x8x4xf32>, tensor<3x4x2xf32>
  return
}

// -----

func.func @embedding_vector(%table: tensor<8xf32>, %ids: tensor<3xi64>) {
  // expected-error @below {{the table must have rank 2, not 'tensor<8xf32>'}}
  %y = graph.embedding %table, %ids : tensor<8xf32>, tensor<3xi64>
  return
}

// -----

func.func @embedding_padding(%table: tensor<8x4xf32>, %ids: tensor<3xi64>) {
  // expected-error @below {{padding row 8 is not in 'tensor<8x4xf32>'}}
  %y = graph.embedding %table, %ids padding 8 : tensor<8x4xf32>, tensor<3xi64>
  return
}

// -----

func.func @cross_entropy_labels(%x: tensor<8x4xf32>, %labels: tensor<4xi64>) {
  // expected-error @below {{labels 'tensor<4xi64>' must have the shape of logits 'tensor<8x4xf32>' without their last axis}}
  %y = graph.cross_entropy %x, %labels : tensor<8x4xf32>, tensor<4xi64>
  return
}

// -----

func.func @dropout_probability(%x: tensor<8x4xf32>) {
  // expected-error @below {{needs a probability from 0 to 1, not 1.5}}
  %y = graph.dropout %x probability 1.5 : tensor<8x4xf32>
  return
}

// -----

func.func @attention_rank(%q: tensor<4x6x8xf32>, %k: tensor<1x4x6x8xf32>, %v: tensor<1x4x6x8xf32>) {
  // expected-error @below {{must be [batch, heads, positions, features]}}
  %y = graph.attention %q, %k, %v : tensor<4x6x8xf32>, tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>
  return
}

// -----

func.func @attention_features(%q: tensor<1x4x6x7xf32>, %k: tensor<1x4x6x8xf32>, %v: tensor<1x4x6x8xf32>) {
  // expected-error @below {{query and key differ in batch or features}}
  %y = graph.attention %q, %k, %v : tensor<1x4x6x7xf32>, tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>
  return
}

// -----

func.func @attention_positions(%q: tensor<1x4x6x8xf32>, %k: tensor<1x4x6x8xf32>, %v: tensor<1x4x5x8xf32>) {
  // expected-error @below {{key and value differ in batch, heads or positions}}
  %y = graph.attention %q, %k, %v : tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>, tensor<1x4x5x8xf32>
  return
}

// -----

func.func @attention_heads(%q: tensor<1x6x6x8xf32>, %k: tensor<1x4x6x8xf32>, %v: tensor<1x4x6x8xf32>) {
  // expected-error @below {{a number of heads that divides the query's}}
  %y = graph.attention %q, %k, %v : tensor<1x6x6x8xf32>, tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>
  return
}

// -----

func.func @attention_mask(%q: tensor<1x4x6x8xf32>, %k: tensor<1x4x6x8xf32>, %v: tensor<1x4x6x8xf32>, %m: tensor<6x5xi1>) {
  // expected-error @below {{the mask does not broadcast to [batch, heads, queries, keys]}}
  %y = graph.attention %q, %k, %v mask %m : tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>, tensor<1x4x6x8xf32>, tensor<6x5xi1>
  return
}
