/* Trains a LoRA adapter on lines of token ids. Ctrl-C stops it, and the next run goes on.
 * At the end it continues the start of the first text, and writes the adapter for PEFT. */

#include "smollm.h"

#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { Longest = 128, MostTexts = 1000, Prompt = 4, NewTokens = 8 };

typedef struct {
  int64_t length;
  int64_t ids[Longest];
} Text;

static const char checkpoint[] = "run.safetensors";
static Text texts[MostTexts];
static berth_model *model;
static sigset_t interrupts;

static void check(berth_status status) {
  if (status == BERTH_OK)
    return;
  fprintf(stderr, "lora: %s\n", berth_last_error());
  exit(1);
}

static long readTexts(const char *path) {
  FILE *file = fopen(path, "r");
  long count = 0;
  for (char line[16 * Longest]; file && count < MostTexts && fgets(line, sizeof line, file);) {
    Text *text = &texts[count];
    text->length = 0;
    for (char *next = line, *end = NULL; text->length < Longest; next = end) {
      long id = strtol(next, &end, 10);
      if (end == next)
        break;
      text->ids[text->length++] = id;
    }
    count += text->length >= Prompt;
  }
  if (file)
    fclose(file);
  return count;
}

static void *cancelOnInterrupt(void *unused) {
  int number = 0;
  sigwait(&interrupts, &number);
  berth_model_cancel(model);
  return unused;
}

static void showProgress(void *unused, double done) {
  (void)unused;
  if (isatty(STDERR_FILENO))
    fprintf(stderr, done < 1 ? "%3.0f%%\r" : "    \r", 100 * done);
}

/* Every input of these entries takes the text's ids. The first output goes to `out`. */
static berth_status run(berth_entry_kind kind, const Text *text, void *out) {
  const int64_t shape[] = {1, text->length};
  const berth_input_shape shapes[] = {{"input_ids", 2, shape}, {"labels", 2, shape}};
  size_t count = kind == BERTH_ENTRY_PREDICT ? 1 : 2;
  const berth_entry_info *entry = NULL;
  check(berth_program_find_entry(smollm_program(), kind, shapes, count, &entry));
  check(berth_model_set_shapes(model, entry->name, shapes, count));
  size_t bytes = (size_t)text->length * sizeof(int64_t);
  for (size_t i = 0; i < count; ++i)
    check(berth_model_write(model, entry->inputs[i]->name, text->ids, bytes));

  berth_status status = berth_model_run(model, entry->name);
  const berth_tensor_info *output = entry->outputs[0];
  return status ? status : berth_model_read(model, output->name, out, output->bytes);
}

/* Returns whether it took all the steps. */
static int train(long textCount, long steps) {
  long step = 0;
  if (access(checkpoint, F_OK) == 0) {
    check(berth_model_resume(model, checkpoint));
    const char *saved = berth_model_metadata(model, "step");
    step = saved ? strtol(saved, NULL, 10) : 0;
    printf("resumed after step %ld\n", step);
  }

  berth_status status = BERTH_OK;
  for (long last = step + steps; step < last && status == BERTH_OK;) {
    float loss = 0;
    status = run(BERTH_ENTRY_TRAIN, &texts[step % textCount], &loss);
    step += status == BERTH_OK || status == BERTH_PAUSED;
    if (status == BERTH_OK)
      printf("step %ld  loss %.4f\n", step, loss);
    else if (status != BERTH_CANCELLED && status != BERTH_PAUSED)
      check(status);
  }

  char number[32];
  snprintf(number, sizeof number, "%ld", step);
  check(berth_model_set_metadata(model, "step", number));
  check(berth_model_save(model, checkpoint, BERTH_ROLES_CHECKPOINT));
  printf("saved after step %ld\n", step);
  return status == BERTH_OK;
}

static void generate(Text text) {
  size_t bytes = 0;
  check(berth_model_shape(model, "predict.logits", NULL, &bytes));
  float *logits = malloc(bytes);
  if (!logits)
    exit(1);
  fputs("generated", stdout);
  for (text.length = Prompt; text.length < Prompt + NewTokens; ++text.length) {
    check(run(BERTH_ENTRY_PREDICT, &text, logits));
    int best = 0;
    for (int token = 1; token < (int)(bytes / sizeof *logits); ++token)
      best = logits[token] > logits[best] ? token : best;
    text.ids[text.length] = best;
    printf(" %d", best);
  }
  puts("");
  free(logits);
}

int main(int argc, char **argv) {
  long textCount = argc == 4 ? readTexts(argv[2]) : 0;
  if (textCount == 0) {
    fputs("usage: lora MODEL_FOLDER FILE_OF_IDS STEPS\n", stderr);
    return 2;
  }
  /* Before any thread starts, so that only the one that waits for the signal gets it. */
  sigemptyset(&interrupts);
  sigaddset(&interrupts, SIGINT);
  pthread_sigmask(SIG_BLOCK, &interrupts, NULL);

  berth_options options = berth_default_options();
  options.progress = showProgress;
  check(berth_model_create(smollm_program(), &options, &model));
  check(berth_model_load(model, argv[1], BERTH_ROLES_WEIGHTS, BERTH_LOAD_ALL));
  pthread_t waiter;
  if (pthread_create(&waiter, NULL, cancelOnInterrupt, NULL) != 0)
    return 1;

  if (train(textCount, strtol(argv[3], NULL, 10))) {
    check(berth_model_save_adapter(model, "adapter", 0));
    float loss = 0;
    check(run(BERTH_ENTRY_EVALUATE, &texts[0], &loss));
    printf("the first text has loss %.6f\n", loss);
    generate(texts[0]);
  }
  /* No thread may cancel a model that is destroyed. */
  pthread_cancel(waiter);
  pthread_join(waiter, NULL);
  berth_model_destroy(model);
  return 0;
}
