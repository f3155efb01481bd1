/* Runs the entries of large.mlir that its arguments name, and prints their outputs. */

#define _GNU_SOURCE

#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */

static berth_model *model;

static void check(berth_status status) {
  if (status != BERTH_OK)
    printf("error %d: %s\n", status, berth_last_error());
}

static void run(const berth_entry_info *entry) {
  const int64_t rows[2] = {32770, 65540};
  if (entry->input_count)
    check(berth_model_write(model, entry->inputs[0]->name, rows, sizeof rows));
  check(berth_model_run(model, entry->name));
  for (size_t i = 0; i < entry->output_count; ++i) {
    const berth_tensor_info *output = entry->outputs[i];
    union {
      float real;
      int64_t whole;
    } value = {0};
    check(berth_model_read(model, output->name, &value, output->bytes));
    printf("%s %.0f\n", output->name,
           output->dtype == BERTH_F32 ? value.real : (double)value.whole);
  }
}

int main(int argc, char **argv) {
  const berth_program *program = model_program();
  const berth_tensor_info *table = berth_program_find_tensor(program, "table");
  berth_options options = berth_default_options();
  /* Fresh pages are zeros that take no memory. The simulator's zeros are such pages too. */
  int isBound = table && berth_program_target(program) == BERTH_TARGET_CPU;
  options.external_roles = isBound ? BERTH_ROLE_BUFFER : 0;
  check(berth_model_create(program, &options, &model));
  for (size_t i = 0; isBound && berth_program_tensor(program, i); ++i) {
    const berth_tensor_info *tensor = berth_program_tensor(program, i);
    if (tensor->role != BERTH_ROLE_BUFFER)
      continue;
    void *pages = mmap(NULL, tensor->bytes, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    madvise(pages, tensor->bytes, MADV_HUGEPAGE);
    check(berth_model_bind(model, tensor->name, pages, tensor->bytes));
  }
  for (int argument = 1; argument < argc; ++argument)
    for (size_t i = 0; berth_program_entry(program, i); ++i)
      if (strcmp(berth_program_entry(program, i)->name, argv[argument]) == 0)
        run(berth_program_entry(program, i));
  berth_model_destroy(model);
  return 0;
}
