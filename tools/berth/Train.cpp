// `berth train`: builds a model, loads it into this process, and takes steps through the C API.
//
// A step is one update, from one batch or from several that accumulate. The order of the data and
// the learning rate follow from the counts of batches and steps, so a checkpoint needs only those.

#include "compiler/Errors.h"
#include "compiler/Sizes.h"
#include "compiler/build/Library.h"
#include "compiler/build/PlannedProject.h"
#include "runtime/files/Shards.h"
#include "tools/berth/Commands.h"
#include "tools/berth/Weights.h"
#include "tools/berth/data/DataSet.h"
#include "tools/berth/data/Tally.h"
#include "tools/berth/train/Interrupts.h"
#include "tools/berth/train/LoadedModel.h"
#include "tools/berth/train/StepLog.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/WithColor.h"

#include <cmath>
#include <malloc.h>
#include <map>
#include <numbers>
#include <utility>

using llvm::Error;
using llvm::StringRef;

namespace berth::driver {
namespace {

constexpr std::chrono::minutes defaultSaveInterval(10);
constexpr int64_t profiledSteps = 3;

/// The part of the full learning rate that a step gets, after `done` others.
double scheduleFactor(const TrainOptions &options, int64_t done, int64_t steps) {
  if (done < options.warmup)
    return static_cast<double>(done + 1) / static_cast<double>(options.warmup);
  double passed =
      static_cast<double>(done - options.warmup) / static_cast<double>(steps - options.warmup);
  switch (options.schedule) {
  case RateSchedule::Linear:
    return 1 - passed;
  case RateSchedule::Cosine:
    return (1 + std::cos(std::numbers::pi * passed)) / 2;
  case RateSchedule::Constant:
    break;
  }
  return 1;
}

/// Of the entries of a kind that give a loss, the first and those with the same inputs' names.
llvm::SmallVector<const build::Signature *> shapesOf(llvm::ArrayRef<build::Signature> entries,
                                                     bool build::Signature::*isOfKind) {
  llvm::SmallVector<const build::Signature *> found;
  auto isLikeFirst = [&](const build::Signature &entry) {
    return found.empty() || std::ranges::is_permutation(entry.inputs, found[0]->inputs, {},
                                                        &build::Port::slot, &build::Port::slot);
  };
  for (const build::Signature &entry : entries)
    if (entry.*isOfKind && !entry.outputs.empty() && entry.outputs[0].bounds.empty() &&
        isLikeFirst(entry))
      found.push_back(&entry);
  return found;
}

class Trainer {
public:
  explicit Trainer(const Arguments &arguments)
      : arguments(arguments), options(arguments.train), plan(arguments.plan), seed(arguments.seed),
        weights(arguments.weights) {}

  /// What can be refused before the time goes into a build, or into the whole run.
  Error openFiles(const std::string &dataPath, llvm::ArrayRef<build::Signature> entries) {
    BERTH_CHECK(data.open(dataPath));
    BERTH_CHECK(data.check(shapesOf(entries, &build::Signature::trains)));
    if (!options.evalData.empty()) {
      BERTH_CHECK(heldOut.open(options.evalData));
      BERTH_CHECK(heldOut.check(shapesOf(entries, &build::Signature::evaluates)));
    }
    BERTH_CHECK(weights.open());
    if (!options.resume.empty())
      BERTH_CHECK(toError(runtime::Shards().open(options.resume.c_str())));
    return Error::success();
  }

  Error start(const std::string &library, const std::string &name) {
    BERTH_CHECK(model.open(library, name));
    BERTH_CHECK(model.create(arguments));
    BERTH_CHECK(data.cut());
    BERTH_CHECK(heldOut.cut());
    if (!options.saveAdapter.empty())
      BERTH_CHECK(weights.checkAdapterFolder(model, options));
    BERTH_CHECK(weights.loadInto(model, /*resumes=*/!options.resume.empty()));
    if (!options.resume.empty())
      BERTH_CHECK(resume());
    BERTH_CHECK(setHyperparameters());
    BERTH_CHECK(findEnd());

    llvm::outs() << "Training on " << data.summary() << "\n";
    if (!options.evalData.empty())
      llvm::outs() << "Evaluating on " << heldOut.summary() << "\n";
    if (!options.resume.empty())
      llvm::outs() << llvm::formatv("Resuming after {0}\n", positionText());
    llvm::outs().flush();
    return Error::success();
  }

  Error run() {
    training::deferInterrupts();
    training::StepLog log(step, lastStep);
    // The first step is the slowest, so it is profiled only if there is no other.
    int64_t profileAfter = std::min(step + 1, lastStep - 1);
    while (step < lastStep && !training::isInterrupted()) {
      if (!options.profile.empty() && !isProfiling && step == profileAfter) {
        BERTH_CHECK(BERTH_CALL(model, berth_model_start_profile));
        isProfiling = true;
      }
      int64_t before = step;
      BERTH_CHECK(advance(log));
      if (step == before || step == lastStep || training::isInterrupted())
        continue;
      if (step == profileAfter + profiledSteps)
        BERTH_CHECK(finishProfile(log));
      if (options.evalEvery && step % options.evalEvery == 0)
        BERTH_CHECK(evaluate(log));
      saveIfDue(log);
    }

    if (!options.save.empty()) {
      BERTH_CHECK(save());
      log.line() << llvm::formatv("Saved '{0}' after {1}\n", options.save, positionText());
    }
    if (!options.saveAdapter.empty()) {
      BERTH_CHECK(BERTH_CALL(model, berth_model_save_adapter, options.saveAdapter.c_str(),
                             options.overwrites ? BERTH_SAVE_OVERWRITE : 0));
      log.line() << llvm::formatv("Saved the adapter in '{0}'\n", options.saveAdapter);
    }
    BERTH_CHECK(finishProfile(log));
    BERTH_CHECK(evaluate(log));
    if (step < lastStep)
      log.line() << (options.save.empty()
                         ? "Interrupted; without --save, nothing is kept\n"
                         : "Interrupted; to go on, add --resume " + options.save + "\n");
    return Error::success();
  }

private:
  /// What the count of batches means.
  std::string orderText() const {
    return data.summary() +
           (options.shuffles ? ", shuffled by seed " + std::to_string(seed) : ", not shuffled");
  }

  std::string positionText() const {
    std::string text = "step " + std::to_string(step);
    return pending ? llvm::formatv("{0} and {1} of {2} batches", text, pending, plan.accumulate)
                   : text;
  }

  std::array<std::pair<const char *, int64_t *>, 3> counts() {
    return {{{"berth.driver.step", &step},
             {"berth.driver.batches", &batches},
             {"berth.driver.skipped", &skipped}}};
  }

  /// A checkpoint from Python or C has no position, so its run starts at the data's beginning.
  Error resume() {
    BERTH_CHECK(BERTH_CALL(model, berth_model_resume, options.resume.c_str()));
    if (StringRef order = model.metadata("berth.driver.order");
        !order.empty() && order != orderText())
      return makeError("'{0}' was trained on {1}, but this run has {2}; give the same data and "
                       "--seed, or start a new run from it with --weights",
                       options.resume, order, orderText());
    for (auto [key, count] : counts())
      if (StringRef text = model.metadata(key);
          !text.empty() && (text.getAsInteger(10, *count) || *count < 0 || *count > maxSteps))
        return makeError("'{0}' has '{1}' as its {2}, which is not a count", options.resume, text,
                         key);
    return BERTH_CALL(model, berth_model_pending, &pending);
  }

  /// --lr and --clip-norm come before a checkpoint's values, and those before the program's.
  Error setHyperparameters() {
    for (const berth_tensor_info *tensor : model.tensors()) {
      StringRef name = tensor->name;
      if (tensor->role != BERTH_ROLE_HYPERPARAMETER)
        continue;
      if (StringRef(tensor->slot) == "clip_norm" && plan.clipNorm)
        BERTH_CHECK(model.writeNumber(tensor->name, *plan.clipNorm));
      if (StringRef(tensor->slot) != "lr")
        continue;
      llvm::Expected<double> rate = model.readNumber(*tensor);
      if (!rate)
        return rate.takeError();
      if (StringRef saved = model.metadata(("berth.driver." + name).str());
          !saved.empty() && !llvm::to_float(saved, *rate))
        return makeError("'{0}' has '{1}' as a learning rate", options.resume, saved);
      fullRates[name.str()] = options.learningRate.value_or(*rate);
    }
    return Error::success();
  }

  Error findEnd() {
    lastStep = options.steps;
    if (options.steps)
      return Error::success();
    int64_t epochs = std::max<int64_t>(options.epochs, 1);
    if (epochs > maxSteps / data.batchCount())
      return makeError("{0} epochs of {1} are too many", epochs, data.summary());
    lastBatch = std::max(epochs * data.batchCount(), batches);
    // A checkpoint of a run with larger groups can hold more than this one's take.
    int64_t calls =
        std::min(pending, plan.accumulate - (batches < lastBatch)) + lastBatch - batches;
    lastStep = step + llvm::divideCeilSigned(calls, plan.accumulate);
    return Error::success();
  }

  /// Returns the loss, and adds the other scalars to `metrics`.
  llvm::Expected<double> runOn(data::DataSet &source, const data::DataSet::Batch &batch,
                               data::Tally &metrics) {
    const build::Signature &entry = *batch.feed->entry;
    BERTH_CHECK(source.run(batch));
    BERTH_CHECK(metrics.add(model, entry, batch.samples, /*skipped=*/1));
    return model.readNumber(*model.find(entry.outputs[0].name.c_str()));
  }

  /// Takes the next batch, or after the last, updates from those that are pending.
  Error advance(training::StepLog &log) {
    training::StepReport report;
    double factor = scheduleFactor(options, step, lastStep);
    for (const auto &[name, rate] : fullRates) {
      BERTH_CHECK(model.writeNumber(name.c_str(), rate * factor));
      report.learningRate = report.learningRate.value_or(rate * factor);
    }
    if (batches == lastBatch)
      BERTH_CHECK(BERTH_CALL(model, berth_model_update, nullptr));
    else
      BERTH_CHECK(trainOnNextBatch(log, report.loss));
    BERTH_CHECK(BERTH_CALL(model, berth_model_pending, &pending));
    if (pending)
      return Error::success();

    std::optional<double> meanLoss;
    std::optional<double> wasSkipped;
    BERTH_CHECK(readIfPresent("optimizer.mean_loss", meanLoss));
    BERTH_CHECK(readIfPresent("optimizer.skipped", wasSkipped));
    BERTH_CHECK(readIfPresent("optimizer.grad_norm", report.gradientNorm));
    report.loss = meanLoss.value_or(report.loss);
    // Gradients that overflow are how a loss's scale finds its level.
    if (!plan.skipNonfinite &&
        !(std::isfinite(report.loss) &&
          (plan.lossScale || std::isfinite(report.gradientNorm.value_or(0)))))
      return makeError("at step {0}: the {1} not finite; check the data, lower --lr, or add "
                       "--skip-nonfinite",
                       step + 1, std::isfinite(report.loss) ? "gradients are" : "loss is");
    report.skipped = skipped += wasSkipped.value_or(0) != 0;
    report.metrics = std::exchange(stepMetrics, {}).text();
    report.step = ++step;
    report.epoch = (std::max<int64_t>(batches, 1) - 1) / data.batchCount() + 1;
    log.record(report);
    return Error::success();
  }

  Error trainOnNextBatch(training::StepLog &log, double &outLoss) {
    int64_t epoch = batches / data.batchCount();
    if (options.shuffles && std::exchange(shuffledEpoch, epoch) != epoch)
      data.shuffle(seed, epoch);
    const data::DataSet::Batch &batch = data.batches()[batches % data.batchCount()];
    llvm::Expected<double> loss = runOn(data, batch, stepMetrics);
    // In a group, a batch without labels has a loss of NaN, and yet does no harm.
    if (loss && !std::isfinite(*loss) && !plan.skipNonfinite && plan.accumulate == 1)
      loss = makeError("the loss is {0}; check the data, lower --lr, or add --skip-nonfinite",
                       std::isnan(*loss) ? "NaN" : "infinite");
    if (!loss)
      return makeError("at step {0} ({1}): {2}", step + 1, data::DataSet::describe(batch),
                       llvm::toString(loss.takeError()));
    outLoss = *loss;
    ++batches;
    log.countSamples(batch.samples);
    return Error::success();
  }

  Error readIfPresent(const char *name, std::optional<double> &outNumber) {
    const berth_tensor_info *tensor = model.find(name);
    return tensor ? model.readNumber(*tensor).moveInto(outNumber) : Error::success();
  }

  /// Puts the random state back, so that when a run evaluates cannot change how it trains.
  Error evaluate(training::StepLog &log) {
    if (options.evalData.empty())
      return Error::success();
    const berth_tensor_info *random = model.find("random.state");
    std::vector<char> state(random ? random->bytes : 0);
    if (random)
      BERTH_CHECK(BERTH_CALL(model, berth_model_read, random->name, state.data(), state.size()));
    double sum = 0;
    double samples = 0;
    data::Tally metrics;
    for (const data::DataSet::Batch &batch : heldOut.batches()) {
      if (training::isInterrupted())
        break;
      llvm::Expected<double> loss = runOn(heldOut, batch, metrics);
      if (!loss)
        return makeError("evaluating after step {0} ({1}): {2}", step,
                         data::DataSet::describe(batch), llvm::toString(loss.takeError()));
      sum += *loss * static_cast<double>(batch.samples);
      samples += static_cast<double>(batch.samples);
    }
    if (!training::isInterrupted())
      log.line() << "evaluation after step " << step << llvm::format("  loss %#.6g", sum / samples)
                 << metrics.text() << "\n";
    llvm::outs().flush();
    return random ? BERTH_CALL(model, berth_model_write, random->name, state.data(), state.size())
                  : Error::success();
  }

  Error save() {
    std::map<std::string, std::string> metadata = {{"berth.driver.order", orderText()}};
    for (auto [key, count] : counts())
      metadata[key] = std::to_string(*count);
    for (const auto &[name, rate] : fullRates)
      llvm::raw_string_ostream(metadata["berth.driver." + name]) << llvm::format("%.17g", rate);
    for (const auto &[key, value] : metadata)
      BERTH_CHECK(BERTH_CALL(model, berth_model_set_metadata, key.c_str(), value.c_str()));
    // A bad gradient shows in the loss only a step later, which is too late for a checkpoint.
    berth_roles roles = options.savesFrozen ? BERTH_ROLES_STATE : BERTH_ROLES_CHECKPOINT;
    berth_save_options how = {sizeof how, roles, BERTH_SAVE_NO_NAN, nullptr, 0};
    if (options.overwrites)
      how.flags |= BERTH_SAVE_OVERWRITE;
    return BERTH_CALL(model, berth_model_save_with, options.save.c_str(), &how);
  }

  /// A disk that is full now may not be later, so a failure does not end the run.
  void saveIfDue(training::StepLog &log) {
    bool isDue = options.saveEvery ? step % options.saveEvery == 0
                                   : Clock::now() - savedAt >= defaultSaveInterval;
    if (options.save.empty() || !isDue)
      return;
    if (Error error = save()) {
      log.eraseLiveLine();
      llvm::WithColor::warning(llvm::errs(), "berth")
          << "step " << step << " was not saved: " << llvm::toString(std::move(error)) << "\n";
    }
    savedAt = Clock::now();
  }

  Error finishProfile(training::StepLog &log) {
    if (!std::exchange(isProfiling, false))
      return Error::success();
    const char *summary = nullptr;
    BERTH_CHECK(BERTH_CALL(model, berth_model_finish_profile, options.profile.c_str(), &summary));
    log.line() << summary;
    return Error::success();
  }

  using Clock = std::chrono::steady_clock;

  const Arguments &arguments;
  const TrainOptions &options;
  const PlanOptions &plan;
  uint64_t seed;
  training::LoadedModel model;
  Weights weights;
  data::DataSet data{model};
  data::DataSet heldOut{model};
  /// Of the batches since the last update.
  data::Tally stepMetrics;
  /// Before the schedule scales them, by the names of their tensors.
  std::map<std::string, double> fullRates;

  /// Counted from the start of the run, across resumptions.
  int64_t step = 0;
  int64_t batches = 0;
  int64_t skipped = 0;
  int64_t pending = 0; ///< Batches since the last update.
  int64_t lastStep = 0;
  int64_t lastBatch = INT64_MAX;

  int64_t shuffledEpoch = -1;
  bool isProfiling = false;
  Clock::time_point savedAt = Clock::now();
};

} // namespace

Error runTrain(const Arguments &arguments) {
  source::ModelText text;
  BERTH_CHECK(source::readModel(arguments.input).moveInto(text));
  llvm::Expected<build::PlannedProject> planned =
      build::planProject(text, arguments.plan, arguments.project, arguments.planKey + text.path);
  if (!planned)
    return planned.takeError();
  if (planned->kind != "train")
    return makeError(
        "the model has no training entry; '{0}' is of kind '{1}', and 'berth run' runs it",
        planned->entry, planned->kind);
  Trainer trainer(arguments);
  BERTH_CHECK(trainer.openFiles(arguments.data, planned->entries));

  llvm::outs() << llvm::formatv("Building '{0}', to train in {1}\n", planned->entry,
                                formatSize(planned->totalBytes));
  llvm::outs().flush();
  llvm::Expected<std::string> library = build::buildLibrary(planned->project);
  if (!library)
    return library.takeError();
  // A budget may be so small that the text of the model would count.
  std::exchange(text, {});
  std::exchange(planned->project, {});
  planned->report = nullptr;
  malloc_trim(0);
  BERTH_CHECK(trainer.start(*library, arguments.project.name));
  return trainer.run();
}

} // namespace berth::driver
