/* Trains two models alike, but cancels one of them, in each step at another report of progress. */

#include "runtime/berth.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */

enum { Tokens = 32, MostBytes = 4096 };

static berth_model *steady, *stopped;
static int reports, cancelAt;
static double latest;

static void require(int holds, const char *what) {
  if (holds)
    return;
  printf("at report %d: %s\n", cancelAt, what);
  exit(1);
}

static void check(berth_status status) { require(status == BERTH_OK, berth_last_error()); }

static void onProgress(void *context, double done) {
  require(context == &reports && done > latest && done <= 1, "progress does not rise to 1");
  latest = done;
  if (++reports == cancelAt)
    berth_model_cancel(stopped);
}

static berth_status step(berth_model *model, int number) {
  int64_t tokens[Tokens];
  for (int i = 0; i < Tokens; ++i)
    tokens[i] = (number + (i * i)) % 11;
  check(berth_model_write(model, "train.tokens", tokens, sizeof tokens));
  reports = 0;
  latest = 0;
  return berth_model_run(model, "train");
}

static void compare(berth_roles roles) {
  static char ours[MostBytes];
  static char theirs[MostBytes];
  const berth_tensor_info *tensor = NULL;
  for (size_t i = 0; (tensor = berth_program_tensor(model_program(), i)) != NULL; ++i) {
    if (!(tensor->role & roles) || strncmp(tensor->name, "predict.", strlen("predict.")) == 0)
      continue;
    check(berth_model_read(stopped, tensor->name, ours, tensor->bytes));
    check(berth_model_read(steady, tensor->name, theirs, tensor->bytes));
    require(memcmp(ours, theirs, tensor->bytes) == 0, tensor->name);
  }
}

int main(void) {
  berth_options options = berth_default_options();
  check(berth_model_create(model_program(), &options, &steady));
  options.progress = onProgress;
  options.progress_context = &reports;
  check(berth_model_create(model_program(), &options, &stopped));
  check(step(steady, 0));
  check(step(stopped, 0));
  require(latest == 1, "progress does not end at 1");

  int cancelled = 0;
  int paused = 0;
  /* Twice each, so that both calls of a group that accumulates get their turn. */
  for (int number = 1, last = 2 * reports; number <= last; ++number) {
    cancelAt = (number + 1) / 2;
    berth_status status = step(stopped, number);
    cancelAt = -cancelAt;
    if (status == BERTH_CANCELLED) {
      ++cancelled;
      compare(BERTH_ROLES_CHECKPOINT);
      status = step(stopped, number);
    }
    paused += status == BERTH_PAUSED;
    check(status == BERTH_PAUSED ? BERTH_OK : status);
    berth_model_withdraw_cancel(stopped);
    check(step(steady, number));
    compare(BERTH_ROLES_CHECKPOINT | BERTH_ROLE_OUTPUT);
  }
  printf("%d cancelled, %d paused\n", cancelled, paused);

  const berth_entry_info *entry = NULL;
  berth_program_find_entry(model_program(), BERTH_ENTRY_EVALUATE, NULL, 0, &entry);
  puts(entry ? entry->name : berth_last_error());
  check(berth_program_find_entry(model_program(), BERTH_ENTRY_PREDICT, NULL, 0, &entry));
  puts(entry->name);
  return 0;
}
