/* Trains two models alike, but a second thread cancels one of them every few milliseconds. */

#include "runtime/berth.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */

enum { Pauses = 6, MostSteps = 200 };

static berth_model *steady, *stopped;
static atomic_int pauseMicroseconds = 500;

static void check(berth_status status) {
  if (status == BERTH_OK)
    return;
  puts(berth_last_error());
  exit(1);
}

static void *pester(void *unused) {
  for (int time = 0; (time = pauseMicroseconds) > 0; usleep((useconds_t)time))
    berth_model_cancel(stopped);
  return unused;
}

static int differs(const berth_tensor_info *tensor) {
  char *ours = malloc(tensor->bytes);
  char *theirs = malloc(tensor->bytes);
  check(berth_model_read(stopped, tensor->name, ours, tensor->bytes));
  check(berth_model_read(steady, tensor->name, theirs, tensor->bytes));
  int result = memcmp(ours, theirs, tensor->bytes) != 0;
  free(ours);
  free(theirs);
  return result;
}

int main(void) {
  check(berth_model_create(model_program(), NULL, &steady));
  check(berth_model_create(model_program(), NULL, &stopped));
  pthread_t thread;
  pthread_create(&thread, NULL, pester, NULL);
  int paused = 0;
  for (int step = 0; step < MostSteps && paused < Pauses; ++step) {
    check(berth_model_run(steady, "train"));
    berth_status status = BERTH_CANCELLED;
    /* Slowly more patient, so that any machine gets through. */
    for (pauseMicroseconds = 500; status == BERTH_CANCELLED;
         pauseMicroseconds += pauseMicroseconds / 8)
      status = berth_model_run(stopped, "train");
    paused += status == BERTH_PAUSED;
    check(status == BERTH_PAUSED ? BERTH_OK : status);
  }
  pauseMicroseconds = 0;
  pthread_join(thread, NULL);

  int different = 0;
  const berth_tensor_info *tensor = NULL;
  for (size_t i = 0; (tensor = berth_program_tensor(model_program(), i)) != NULL; ++i)
    different += (tensor->role & BERTH_ROLES_CHECKPOINT) && differs(tensor);
  printf("%d paused, %d tensors differ\n", paused, different);
  return 0;
}
