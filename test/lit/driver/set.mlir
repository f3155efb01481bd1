// --set changes the first values in the program's tables: 0.5 ends in the bytes e0 3f.

// RUN: rm -rf %t
// RUN: berth compile %s --optimizer momentum --set weight_decay=0.5,1.weight_decay=0,nesterov=0.5 -o %t
// RUN: grep '"optimizer.0.weight_decay", BERTH.*\\340' %t/model.cpp
// RUN: not grep '"optimizer.1.weight_decay", BERTH.*\\340' %t/model.cpp
// RUN: grep -c 'nesterov", BERTH.*\\340' %t/model.cpp | grep -x 2

// RUN: not berth compile %s --optimizer sgd --set beta1=0.8 -o %t 2>&1 | FileCheck %s --check-prefix=NAME
// NAME: --set names 'beta1', but the hyperparameters are: {{.*}}0.lr, 0.weight_decay
// RUN: not berth compile %s --set eps=small -o %t 2>&1 | FileCheck %s --check-prefix=VALUE
// VALUE: --set has 'eps=small', but needs NAME=NUMBER

graph.parameter @a trainable : tensor<f32>
graph.parameter @b trainable : tensor<f32> {group = 1}

func.func @train() -> tensor<f32> {
  %a = graph.read @a : tensor<f32>
  %b = graph.read @b : tensor<f32>
  %loss = graph.mul %a, %b : tensor<f32>
  return %loss : tensor<f32>
}
