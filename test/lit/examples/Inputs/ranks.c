/* Two processes train ranks.mlir together, with a reducer over a pair of sockets. Rank 0 prints. */

#include "runtime/berth.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

const berth_program *model_program(void); /* NOLINT(readability-identifier-naming) */

enum { Buckets = 4, Weights = 128 * 128, Ranks = 2, Seed = 7, Refused = 42 };

static int rank;
static int peer;
static int bucketToRefuse = -1;
static int inFlight;
static berth_bucket seen[Buckets];
static int overlaps;

#ifdef SIMULATED
int berthSimulatorCopy(void *destination, const void *source, size_t bytes, void *stream);
long berthSimulatorGraphLaunches(void);
#endif

static void copy(void *destination, const void *source, size_t bytes, void *stream) {
#ifdef SIMULATED
  if (berthSimulatorCopy(destination, source, bytes, stream) != 0)
    exit(1);
#else
  (void)stream;
  memcpy(destination, source, bytes);
#endif
}

static int exchange(const void *own, void *other, size_t bytes) {
  for (int turn = 0; turn < Ranks; ++turn) {
    ssize_t moved =
        turn == rank ? send(peer, own, bytes, MSG_NOSIGNAL) : recv(peer, other, bytes, MSG_WAITALL);
    if (moved != (ssize_t)bytes)
      return 1;
  }
  return 0;
}

static int start(void *context, const berth_bucket *bucket) {
  (void)context;
  if ((int)bucket->index == bucketToRefuse)
    return Refused;
  seen[bucket->index] = *bucket;
  /* If the next bucket is still empty, backward has yet to reach it. */
  if (bucket->index == 0 && seen[1].data) {
    float next = 0;
    copy(&next, seen[1].data, sizeof next, bucket->stream);
    overlaps = next == 0;
  }
  ++inFlight;
  return 0;
}

static int finish(void *context, const berth_bucket *bucket) {
  static union {
    float narrow[Weights];
    double wide[Weights / 2];
  } own, other;
  (void)context;
  --inFlight;
  size_t bytes = bucket->count * (bucket->dtype == BERTH_F64 ? sizeof(double) : sizeof(float));
  copy(&own, bucket->data, bytes, bucket->stream);
  if (exchange(&own, &other, bytes) != 0)
    return 1;
  for (size_t i = 0; i < bucket->count; ++i) {
    if (bucket->dtype == BERTH_F64)
      own.wide[i] += other.wide[i];
    else
      own.narrow[i] += other.narrow[i];
  }
  copy(bucket->data, &own, bytes, bucket->stream);
  return 0;
}

static int keep(void *context, const berth_bucket *bucket) {
  (void)context;
  (void)bucket;
  return 0;
}

static void report(berth_status status) {
  if (status != BERTH_OK && rank == 0)
    printf("error %d: %s\n", status, berth_last_error());
}

static berth_model *create(uint64_t seed) {
  berth_options options = berth_default_options();
  options.seed = seed;
  berth_model *model = NULL;
  report(berth_model_create(model_program(), &options, &model));
  double rate = 1;
  report(berth_model_write(model, "optimizer.0.lr", &rate, sizeof rate));
  return model;
}

static void join(berth_model *model) {
  berth_reducer reducer = {sizeof reducer, rank, Ranks, NULL, start, finish};
  report(berth_model_set_reducer(model, &reducer));
}

/* Trains on some of eight samples. */
static void train(berth_model *model, const char *entry, size_t first, size_t count) {
  static const int64_t ids[] = {0, 1, 2, 3, 4, 5, 6, 7, 99, 99};
  static const int64_t labels[] = {3, 14, 15, 92, 65, 35, 89, 79, 0, 0};
  char name[32];
  snprintf(name, sizeof name, "%s.ids", entry);
  report(berth_model_write(model, name, ids + first, count * sizeof *ids));
  snprintf(name, sizeof name, "%s.labels", entry);
  report(berth_model_write(model, name, labels + first, count * sizeof *labels));
  report(berth_model_run(model, entry));
}

static const char *update(berth_model *model) {
  int updated = 0;
  report(berth_model_update(model, &updated));
  return updated ? "updated" : "idle";
}

static float number(berth_model *model, const char *name) {
  float value = 0;
  report(berth_model_read(model, name, &value, sizeof value));
  return value;
}

static const char *compare(berth_model *model, berth_model *reference) {
  static float actual[Weights];
  static float expected[Weights];
  report(berth_model_read(model, "first", actual, sizeof actual));
  report(berth_model_read(reference, "first", expected, sizeof expected));
  for (size_t i = 0; i < Weights; ++i)
    if (!(fabsf(actual[i] - expected[i]) < 1e-6F))
      return "differs";
  return "matches";
}

static void say(const char *what, const char *outcome) {
  if (rank == 0)
    printf("%s: %s\n", what, outcome);
}

/* Rank 0 makes two calls, of different sizes. Rank 1 makes one that fails, and one that works. */
static void trainTogether(berth_model *model) {
  if (rank == 0) {
    train(model, "two", 0, 2);
    train(model, "four", 2, 4);
  } else {
    train(model, "two", 8, 2);
    train(model, "two", 6, 2);
    update(model);
  }
}

static void checkTraining(berth_model *model, berth_model *alone) {
  trainTogether(model);
  say("before the reference's step", compare(model, alone));
  train(alone, "eight", 0, 8);
  update(alone);
  say("after it", compare(model, alone));
  for (const char *const *name =
           (const char *[]){"optimizer.grad_norm", "optimizer.mean_loss", NULL};
       *name; ++name)
    say(*name,
        fabsf((number(model, *name) / number(alone, *name)) - 1) < 1e-5F ? "matches" : "differs");
  say("with nothing pending", update(model));

  float own = number(model, "two.noise");
  float other = own;
  exchange(&own, &other, sizeof own);
  say("the other rank's noise", own == other ? "matches" : "differs");
}

static void checkOverlap(berth_model *model, berth_model *alone) {
  double nothing = 0;
  double byLabels = -1;
  report(berth_model_write(model, "optimizer.call_weight", &nothing, sizeof nothing));
  train(model, "two", 0, 2);
  report(berth_model_write(model, "optimizer.call_weight", &byLabels, sizeof byLabels));
#ifdef SIMULATED
  long before = berthSimulatorGraphLaunches();
#endif
  train(model, "four", 4 * (size_t)rank, 4);
#ifdef SIMULATED
  if (rank == 0)
    printf("graphs: %ld\n", berthSimulatorGraphLaunches() - before);
#endif
  say("the first bucket starts", overlaps ? "during backward" : "after backward");
  train(alone, "eight", 0, 8);
  update(alone);
  say("second step", compare(model, alone));
}

static void checkFailure(berth_model *model, berth_model *alone) {
  bucketToRefuse = 1;
  train(model, "two", 0, 2);
  train(model, "two", 0, 2);
  bucketToRefuse = -1;
  say("in flight", inFlight == 0 ? "none" : "some");
  say("after the failure", compare(model, alone));
  train(model, "two", 0, 2);

  join(model);
  trainTogether(model);
  train(alone, "eight", 0, 8);
  update(alone);
  say("after joining again", compare(model, alone));
}

int main(void) {
  int ends[Ranks];
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) != 0)
    return 1;
  rank = fork() == 0;
  peer = ends[rank];
  close(ends[1 - rank]);

  berth_model *alone = create(Seed);
  train(alone, "two", 0, 2);
  berth_reducer single = {sizeof single, 0, Ranks, NULL, keep, NULL};
  report(berth_model_set_reducer(alone, &single));
  update(alone);
  single.rank_count = 1;
  report(berth_model_set_reducer(alone, &single));

  berth_model *model = create(Seed + rank);
  join(model);
  update(model);
  berth_model_destroy(model);

  model = create(Seed);
  join(model);
  checkTraining(model, alone);
  checkOverlap(model, alone);
  checkFailure(model, alone);

  if (rank == 1)
    _exit(0);
  trainTogether(model);
  say("after the other rank's end", compare(model, alone));
  berth_model_destroy(model);
  berth_model_destroy(alone);
  return wait(NULL) < 0;
}
