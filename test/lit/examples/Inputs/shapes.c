/* Runs the entries of shapes.mlir, which it finds by the shapes of their inputs. */

#include "runtime/berth.h"

#include <stdio.h>

const berth_program *model_program(void);

static berth_model *model;

static int ok(berth_status status) {
  if (status != BERTH_OK)
    printf("error %d: %s\n", (int)status, berth_last_error());
  return status == BERTH_OK;
}

static void run(berth_entry_kind kind, int64_t count) {
  static const float x[100] = {1, 2, 3};
  berth_input_shape shape = {"x", 1, &count};
  const berth_entry_info *entry = NULL;
  float loss = 0;
  if (ok(berth_program_find_entry(model_program(), kind, &shape, 1, &entry)) &&
      ok(berth_model_write(model, entry->inputs[0]->name, x, entry->inputs[0]->bytes)) &&
      ok(berth_model_run(model, entry->name)) &&
      ok(berth_model_read(model, entry->outputs[0]->name, &loss, sizeof loss)))
    printf("%s: %g\n", entry->name, loss);
}

int main(int argc, char **argv) {
  double number = 1;
  float loss = 0;
  if (argc != 2 || !ok(berth_model_create(model_program(), NULL, &model)))
    return 1;
  printf("%zu bytes\n", berth_program_memory_bytes(model_program(), 0));
  ok(berth_model_write(model, "optimizer.0.lr", &number, sizeof number));
  run(BERTH_ENTRY_TRAIN, 2);
  run(BERTH_ENTRY_TRAIN, 100);
  run(BERTH_ENTRY_EVALUATE, 2);
  run(BERTH_ENTRY_EVALUATE, 100);
  ok(berth_model_read(model, "optimizer.0.step", &number, sizeof number));
  printf("%g steps\n", number);

  run(BERTH_ENTRY_TRAIN, 3);
  run(BERTH_ENTRY_FORWARD, 2);

  ok(berth_model_run(model, "train"));
  ok(berth_model_read(model, "train.loss", &loss, sizeof loss));

  run(BERTH_ENTRY_TRAIN, 2);
  ok(berth_model_save(model, argv[1], BERTH_ROLE_INPUT));
  run(BERTH_ENTRY_EVALUATE, 100);
  ok(berth_model_load(model, argv[1], BERTH_ROLE_INPUT, BERTH_LOAD_ALL));
  if (ok(berth_model_run(model, "train")))
    puts("ran on loaded inputs");
  berth_model_destroy(model);
  return 0;
}
