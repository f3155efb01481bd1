/* Runs a built model with no Python in its process. For each line of its input it takes a training
   step, and prints the seconds, the loss and the process's peak RSS. */

#include "runtime/berth.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CALL(function) ((__typeof__(&(function)))dlsym(library, #function))

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + ((double)time.tv_nsec * 1e-9);
}

/* getrusage would also count the process that started this one. */
static long long peakResidentBytes(void) {
  FILE *status = fopen("/proc/self/status", "r");
  if (!status)
    return -1;
  char line[256];
  long long kibibytes = -1;
  static const char key[] = "VmHWM:";
  while (kibibytes < 0 && fgets(line, sizeof line, status))
    if (strncmp(line, key, strlen(key)) == 0)
      kibibytes = strtoll(line + strlen(key), NULL, 10);
  fclose(status);
  return kibibytes < 0 ? -1 : kibibytes * 1024;
}

static berth_status takeStep(void *library, berth_model *model) {
  double start = now();
  berth_status status = CALL(berth_model_run)(model, "train");
  double seconds = now() - start;
  float loss = 0;
  if (status == BERTH_OK)
    status = CALL(berth_model_read)(model, "train.loss", &loss, sizeof loss);
  if (status == BERTH_OK)
    printf("%.9f %.9g %lld\n", seconds, loss, peakResidentBytes());
  fflush(stdout);
  return status;
}

int main(int argc, char **argv) {
  if (argc != 5) {
    fputs("usage: standalone LIBRARY WEIGHTS.safetensors INPUTS.safetensors THREADS\n", stderr);
    return 2;
  }
  void *library = dlopen(argv[1], RTLD_NOW);
  if (!library) {
    fprintf(stderr, "%s\n", dlerror());
    return 1;
  }
  const berth_program *program =
      ((const berth_program *(*)(void))dlsym(library, "model_program"))();
  berth_options options = berth_default_options();
  options.threads = (int32_t)strtol(argv[4], NULL, 10);
  berth_model *model = NULL;
  int failed = CALL(berth_model_create)(program, &options, &model) ||
               CALL(berth_model_load)(model, argv[2], BERTH_ROLES_WEIGHTS, BERTH_LOAD_PARTIAL) ||
               CALL(berth_model_load)(model, argv[3], BERTH_ROLE_INPUT, BERTH_LOAD_ALL);
  char line[16];
  while (!failed && fgets(line, sizeof line, stdin))
    failed = takeStep(library, model) != BERTH_OK;
  if (failed)
    fprintf(stderr, "%s\n", CALL(berth_last_error)());
  CALL(berth_model_destroy)(model);
  return failed;
}
