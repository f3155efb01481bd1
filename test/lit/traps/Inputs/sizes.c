/* Takes 1,000 steps of random sizes, with evaluations between them. */

#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */
__attribute__((weak)) long berthSimulatorCapturedNodes(void);
__attribute__((weak)) long berthSimulatorGraphLaunches(void);

enum { Steps = 1000, MostRows = 3, MostLength = 12 };

static berth_model *model;

static void check(berth_status status) {
  if (status == BERTH_OK)
    return;
  puts(berth_last_error());
  exit(1);
}

static float run(berth_entry_kind kind, int64_t rows, int64_t length) {
  const int64_t sizes[] = {rows, length};
  berth_input_shape shape = {"tokens", 2, sizes};
  const berth_entry_info *entry = NULL;
  size_t bytes = 0;
  check(berth_program_find_entry(model_program(), kind, &shape, 1, &entry));
  check(berth_model_set_shapes(model, entry->name, &shape, 1));
  check(berth_model_shape(model, entry->inputs[0]->name, NULL, &bytes));

  int64_t tokens[MostRows * MostLength];
  for (int i = 0; i < rows * length; ++i)
    tokens[i] = (length + i) % 11;
  float loss = 0;
  check(berth_model_write(model, entry->inputs[0]->name, tokens, bytes));
  check(berth_model_run(model, entry->name));
  check(berth_model_read(model, entry->outputs[0]->name, &loss, sizeof loss));
  return loss;
}

int main(void) {
  check(berth_model_create(model_program(), NULL, &model));
  long nodes = berthSimulatorCapturedNodes ? berthSimulatorCapturedNodes() : 0;
  uint32_t random = 1;
  for (int step = 0; step < Steps; ++step) {
    double rate = 0.02 * (Steps - step) / Steps;
    check(berth_model_write(model, "optimizer.0.lr", &rate, sizeof rate));
    random = (random * 1664525) + 1013904223;
    run(BERTH_ENTRY_TRAIN, 1 + ((random >> 24) % MostRows), 1 + ((random >> 16) % MostLength));
    if (step % 999 == 0)
      printf("evaluation %d: %.3f\n", step, run(BERTH_ENTRY_EVALUATE, 2, 8));
  }
  if (berthSimulatorCapturedNodes)
    printf("%ld graph launches; %ld nodes captured before the first step, %ld since\n",
           berthSimulatorGraphLaunches(), nodes, berthSimulatorCapturedNodes() - nodes);
  berth_model_destroy(model);
  return 0;
}
