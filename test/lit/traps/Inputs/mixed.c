/* Takes 1,000 steps of mixed shapes, on a schedule, with evaluations between them. */

#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */

enum { Steps = 1000, MostTokens = 16 };

static berth_model *model;

static void check(berth_status status) {
  if (status == BERTH_OK)
    return;
  puts(berth_last_error());
  exit(1);
}

static float run(berth_entry_kind kind, int number) {
  static const int64_t shapes[3][2] = {{2, 8}, {3, 4}, {1, 4}};
  berth_input_shape shape = {"tokens", 2, shapes[number % 7 % 3]};
  const berth_entry_info *entry = NULL;
  check(berth_program_find_entry(model_program(), kind, &shape, 1, &entry));

  int64_t tokens[MostTokens];
  for (int i = 0; i < MostTokens; ++i)
    tokens[i] = (number + i) % 11;
  float loss = 0;
  check(berth_model_write(model, entry->inputs[0]->name, tokens, entry->inputs[0]->bytes));
  check(berth_model_run(model, entry->name));
  check(berth_model_read(model, entry->outputs[0]->name, &loss, sizeof loss));
  return loss;
}

int main(void) {
  check(berth_model_create(model_program(), NULL, &model));
  for (int step = 0; step < Steps; ++step) {
    double rate = 0.02 * (Steps - step) / Steps;
    check(berth_model_write(model, "optimizer.0.lr", &rate, sizeof rate));
    run(BERTH_ENTRY_TRAIN, step);
    if (step % 10 != 0)
      continue;
    /* Ends a short group of calls. */
    check(berth_model_update(model, NULL));
    float loss = run(BERTH_ENTRY_EVALUATE, step);
    if (step % 990 == 0)
      printf("evaluation %d: %.3f\n", step, loss);
  }
  berth_model_destroy(model);
  return 0;
}
