// `berth train`: builds a model, loads it into this process, and takes steps through the C API.

#include "tools/berth/Train.h"

#include "compiler/Sizes.h"
#include "runtime/Bf16.h"
#include "runtime/TensorInfo.h"
#include "tools/berth/Batches.h"
#include "tools/berth/Build.h"
#include "tools/berth/Errors.h"

#include <chrono>
#include <cmath>
#include <dlfcn.h>

using llvm::StringRef;

namespace berth {
namespace {

/// The C API of one built library, whose runtime is its own and not this program's.
struct Library {
  void *handle;

#define BERTH_IMPORT(function) reinterpret_cast<decltype(&(function))>(dlsym(handle, #function))
  decltype(&berth_last_error) lastError = BERTH_IMPORT(berth_last_error);
  decltype(&berth_program_tensor) tensor = BERTH_IMPORT(berth_program_tensor);
  decltype(&berth_program_entry) entry = BERTH_IMPORT(berth_program_entry);
  decltype(&berth_model_create) create = BERTH_IMPORT(berth_model_create);
  decltype(&berth_model_destroy) destroy = BERTH_IMPORT(berth_model_destroy);
  decltype(&berth_model_write) write = BERTH_IMPORT(berth_model_write);
  decltype(&berth_model_read) read = BERTH_IMPORT(berth_model_read);
  decltype(&berth_model_run) run = BERTH_IMPORT(berth_model_run);
  decltype(&berth_model_load) load = BERTH_IMPORT(berth_model_load);
  decltype(&berth_model_save) save = BERTH_IMPORT(berth_model_save);
#undef BERTH_IMPORT

  const berth_program *program(const std::string &name) const {
    return reinterpret_cast<const berth_program *(*)()>(
        dlsym(handle, (name + "_program").c_str()))();
  }

  llvm::Error check(berth_status status) const {
    return status == BERTH_OK ? llvm::Error::success() : llvm::createStringError(lastError());
  }
};

/// Prints the first step, each tenth of the run, and a line every few seconds between.
class Progress {
public:
  explicit Progress(int64_t steps) : steps(steps) {}

  void record(int64_t step, double loss) {
    std::chrono::duration<double, std::milli> elapsed = Clock::now() - printedAt;
    if (step != 1 && step != steps && step % llvm::divideCeilSigned(steps, 10) != 0 &&
        elapsed < std::chrono::seconds(5))
      return;
    std::string total = std::to_string(steps);
    llvm::outs() << llvm::format("step %*ld/%s  loss %#.6g  %.1f ms/step\n", int(total.size()),
                                 long(step), total.c_str(), loss,
                                 elapsed.count() / static_cast<double>(step - printedStep));
    llvm::outs().flush();
    printedStep = step;
    printedAt = Clock::now();
  }

private:
  using Clock = std::chrono::steady_clock;

  int64_t steps;
  int64_t printedStep = 0;
  Clock::time_point printedAt = Clock::now();
};

class Trainer {
public:
  Trainer(const Library &api, const berth_program *program, const berth_entry_info &entry,
          const TrainOptions &options)
      : api(api), program(program), entry(entry), options(options) {}
  Trainer(const Trainer &) = delete;
  ~Trainer() { api.destroy(model); }

  llvm::Error run(Batches &batches) {
    if (llvm::Error error = start())
      return error;
    Progress progress(options.steps);
    for (int64_t step = 1; step <= options.steps; ++step) {
      int64_t batch = (step - 1) % batches.count();
      llvm::Expected<double> loss = takeStep(batches, batch);
      if (!loss)
        return makeError("at step {0} (batch {1} of {2} in '{3}'): {4}", step, batch + 1,
                         batches.count(), options.data, llvm::toString(loss.takeError()));
      progress.record(step, *loss);
    }
    if (options.save.empty())
      return llvm::Error::success();
    return api.check(
        api.save(model, options.save.c_str(), BERTH_ROLES_WEIGHTS | BERTH_ROLE_GRADIENT));
  }

private:
  llvm::Error start() {
    berth_options settings = berth_default_options();
    settings.seed = options.seed;
    if (llvm::Error error = api.check(api.create(program, &settings, &model)))
      return error;
    for (size_t index = 0; const berth_tensor_info *tensor = api.tensor(program, index); ++index) {
      if (options.weights.empty() && tensor->role & BERTH_ROLES_WEIGHTS && tensor->bytes &&
          !tensor->has_initializer)
        return makeError("{0} '{1}' ({2}) has no initializer; give its value with --weights",
                         runtime::roleName(tensor->role), tensor->name, runtime::typeText(*tensor));
      if (options.learningRate && tensor->role == BERTH_ROLE_HYPERPARAMETER &&
          StringRef(tensor->name).ends_with(".lr"))
        if (auto error =
                api.check(api.write(model, tensor->name, &*options.learningRate, sizeof(double))))
          return error;
    }
    if (options.weights.empty())
      return llvm::Error::success();
    return api.check(
        api.load(model, options.weights.c_str(), BERTH_ROLES_WEIGHTS, BERTH_LOAD_PARTIAL));
  }

  llvm::Expected<double> takeStep(Batches &batches, int64_t batch) {
    if (llvm::Error error = batches.read(batch, [&](const auto &input, const void *data) {
          return api.check(api.write(model, input.name, data, input.bytes));
        }))
      return error;
    if (llvm::Error error = api.check(api.run(model, entry.name)))
      return error;
    if (entry.outputs[0]->dtype == BERTH_BF16)
      return readLoss<Bf16>();
    return entry.outputs[0]->dtype == BERTH_F64 ? readLoss<double>() : readLoss<float>();
  }

  template <typename T>
  llvm::Expected<double> readLoss() {
    T stored = {};
    if (llvm::Error error =
            api.check(api.read(model, entry.outputs[0]->name, &stored, sizeof stored)))
      return error;
    double loss = 0;
    if constexpr (std::is_same_v<T, Bf16>)
      loss = widen(stored);
    else
      loss = stored;
    if (!std::isfinite(loss))
      return makeError("the loss is {0}; check the data, or lower --lr",
                       std::isnan(loss) ? "NaN" : "infinite");
    return loss;
  }

  const Library &api;
  const berth_program *program;
  const berth_entry_info &entry;
  const TrainOptions &options;
  berth_model *model = nullptr;
};

/// What can be refused before the time goes into a build, or into the whole run.
llvm::Error checkEarly(const MemoryReport &report, const TrainOptions &options) {
  if (report.mainEntry().kind != "train")
    return makeError("the model has no training entry; '{0}' is of kind '{1}'",
                     report.mainEntry().name, report.mainEntry().kind);
  if (!options.weights.empty())
    if (llvm::Error error = toError(runtime::SafetensorsReader().open(options.weights.c_str())))
      return error;
  if (options.save.empty())
    return llvm::Error::success();
  return toError(runtime::AtomicFile().open(options.save.c_str()));
}

} // namespace

llvm::Error train(const Project &project, const MemoryReport &report, const TrainOptions &options) {
  runtime::SafetensorsReader data;
  if (llvm::Error error = toError(data.open(options.data.c_str())))
    return error;
  if (llvm::Error error = checkEarly(report, options))
    return error;

  llvm::outs() << llvm::formatv("Building '{0}', to train in {1}\n", report.mainEntry().name,
                                formatSize(report.totalBytes()));
  llvm::outs().flush();
  llvm::Expected<std::string> path = buildLibrary(project);
  if (!path)
    return path.takeError();
  void *handle = dlopen(path->c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!handle)
    return makeError("cannot load the built model: {0}", dlerror());

  Library api = {handle};
  const berth_program *program = api.program(project.options.name);
  const berth_entry_info &entry = *api.entry(program, &report.mainEntry() - report.entries.data());
  llvm::Expected<Batches> batches = Batches::match(data, entry);
  if (!batches)
    return batches.takeError();
  return Trainer(api, program, entry, options).run(*batches);
}

} // namespace berth
