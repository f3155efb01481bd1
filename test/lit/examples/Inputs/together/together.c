/* Trains two instances of each of two programs: one after another, and then all at once.
 * Given an argument, it takes the small program for both. */

#include "model.h"
#include "transformer.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { Jobs = 4, Steps = 8 };

typedef struct {
  const berth_program *program;
  uint64_t seed;
  berth_status status;
  float losses[Steps];
} Job;

static berth_status fill(berth_model *model, const berth_tensor_info *input) {
  void *data = malloc(input->bytes);
  if (!data)
    return BERTH_OUT_OF_MEMORY;
  for (size_t i = 0; input->dtype == BERTH_I64 && i < input->bytes / sizeof(int64_t); ++i)
    ((int64_t *)data)[i] = (int64_t)(i % 7);
  for (size_t i = 0; input->dtype == BERTH_F32 && i < input->bytes / sizeof(float); ++i)
    ((float *)data)[i] = (float)(i % 7);
  berth_status status = berth_model_write(model, input->name, data, input->bytes);
  free(data);
  return status;
}

static void *train(void *argument) {
  Job *job = argument;
  const berth_entry_info *entry = berth_program_entry(job->program, 0);
  berth_options options = berth_default_options();
  options.seed = job->seed;
  berth_model *model = NULL;
  job->status = berth_model_create(job->program, &options, &model);
  for (size_t i = 0; job->status == BERTH_OK && i < entry->input_count; ++i)
    job->status = fill(model, entry->inputs[i]);
  for (size_t step = 0; job->status == BERTH_OK && step < Steps; ++step) {
    job->status = berth_model_run(model, "train");
    if (job->status == BERTH_OK)
      job->status = berth_model_read(model, "train.loss", &job->losses[step], sizeof(float));
  }
  if (job->status != BERTH_OK)
    printf("error %d: %s\n", (int)job->status, berth_last_error());
  berth_model_destroy(model);
  return NULL;
}

int main(int argc, char **argv) {
  (void)argv;
  const berth_program *programs[] = {argc > 1 ? model_program() : transformer_program(),
                                     model_program()};
  Job alone[Jobs];
  Job together[Jobs];
  for (size_t i = 0; i < Jobs; ++i) {
    Job job = {programs[i % 2], i, BERTH_OK, {0}};
    alone[i] = together[i] = job;
    train(&alone[i]);
    if (alone[i].status != BERTH_OK)
      return 1;
  }

  pthread_t threads[Jobs];
  for (size_t i = 0; i < Jobs; ++i)
    if (pthread_create(&threads[i], NULL, train, &together[i]))
      return 1;
  for (size_t i = 0; i < Jobs; ++i) {
    pthread_join(threads[i], NULL);
    int same = 0;
    for (size_t step = 0; step < Steps; ++step)
      same += alone[i].losses[step] == together[i].losses[step];
    printf("%d losses are the same, and they %s\n", same,
           alone[i].losses[Steps - 1] < alone[i].losses[0] ? "fall" : "do not fall");
  }
  return 0;
}
