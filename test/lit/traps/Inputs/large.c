/* Runs the entries of large.mlir or large-arena.mlir that its arguments name, and prints their
 * outputs. */

#define _GNU_SOURCE

#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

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

/* A block that is cheap to fill with zeros. Only the first chunk of each 2 GiB, where all other
 * values lie, has pages of its own; the rest are views of one chunk. */
static void *mostlySharedBlock(size_t bytes) {
  const size_t chunk = (size_t)16 << 20;
  const int access = PROT_READ | PROT_WRITE;
  char *block =
      mmap(NULL, bytes + chunk, access, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  int shared = memfd_create("chunk", 0);
  if (ftruncate(shared, (off_t)chunk) != 0)
    exit(1);
  for (size_t offset = 0; offset < bytes; offset += chunk)
    if (offset % ((size_t)2 << 30) != 0 &&
        mmap(block + offset, chunk, access, MAP_SHARED | MAP_FIXED | MAP_POPULATE, shared, 0) ==
            MAP_FAILED)
      exit(1);
  return block;
}

int main(int argc, char **argv) {
  const berth_program *program = model_program();
  const berth_tensor_info *table = berth_program_find_tensor(program, "table");
  berth_options options = berth_default_options();
  /* Fresh pages are zeros that take no memory. The simulator's zeros are such pages too. */
  int isBound = table && berth_program_target(program) == BERTH_TARGET_CPU;
  options.external_roles = isBound ? BERTH_ROLE_BUFFER : 0;
  if (!table) {
    options.memory_bytes = berth_program_memory_bytes(program, 0);
    options.memory = mostlySharedBlock(options.memory_bytes);
  }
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
