// `berth run`: builds one entry of a model, and runs it over every sample of a data set.

#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/build/Library.h"
#include "compiler/build/PlannedProject.h"
#include "dialects/Names.h"
#include "tools/berth/Commands.h"
#include "tools/berth/Weights.h"
#include "tools/berth/data/OutputFile.h"
#include "tools/berth/train/Interrupts.h"

using llvm::Error;

namespace berth::driver {
namespace {

class Runner {
public:
  explicit Runner(const Arguments &arguments) : arguments(arguments), weights(arguments.weights) {}

  Error run() {
    BERTH_CHECK(source::readModel(arguments.input).moveInto(text));
    BERTH_CHECK(plan(/*variesBatch=*/false));
    BERTH_CHECK(weights.open());
    BERTH_CHECK(data.open(arguments.data));
    if (data.endsInShortBatch(entries))
      BERTH_CHECK(plan(/*variesBatch=*/true));
    BERTH_CHECK(data.check(entries));
    BERTH_CHECK(load());
    BERTH_CHECK(data.cut());
    BERTH_CHECK(data.takeAll());
    BERTH_CHECK(weights.loadInto(model, /*resumes=*/false));
    BERTH_CHECK(output.layOut(data));

    llvm::outs() << "Running on " << data.summary() << "\n";
    llvm::outs().flush();
    training::deferInterrupts();
    BERTH_CHECK(runBatches());
    if (training::isInterrupted()) {
      llvm::outs() << "Interrupted; nothing is written\n";
      llvm::outs().flush();
      return Error::success();
    }
    return finish();
  }

private:
  bool writes() const { return !arguments.output.empty(); }

  Error plan(bool variesBatch) {
    PlanOptions options = arguments.plan;
    options.variesBatch = variesBatch;
    std::string key = llvm::formatv("{0}\n{1} {2}", arguments.planKey, variesBatch, text.path);
    BERTH_CHECK(build::planProject(text, options, arguments.project, key).moveInto(planned));
    entries =
        llvm::to_vector_of<const build::Signature *>(llvm::make_pointer_range(planned.entries));
    return Error::success();
  }

  Error load() {
    llvm::outs() << llvm::formatv("Building '{0}', to run in {1}\n", printable(planned.entry),
                                  formatSize(planned.totalBytes));
    llvm::outs().flush();
    std::string library;
    BERTH_CHECK(build::buildLibrary(planned.project).moveInto(library));
    BERTH_CHECK(model.open(library, arguments.project.name));
    return model.create(arguments);
  }

  Error runBatches() {
    if (writes())
      BERTH_CHECK(output.open(arguments.output));
    Progress progress("running");
    for (auto [number, batch] : llvm::enumerate(data.batches())) {
      if (training::isInterrupted())
        break;
      progress.show("batch " + llvm::Twine(number + 1) + " of " + llvm::Twine(data.batchCount()));
      if (Error error = data.run(batch))
        return makeError("on {0}: {1}", data::DataSet::describe(batch),
                         llvm::toString(std::move(error)));
      BERTH_CHECK(tally.add(model, *batch.feed->entry, batch.samples));
      if (writes())
        BERTH_CHECK(output.add(*batch.feed->entry));
    }
    return Error::success();
  }

  Error finish() {
    for (const data::Tally::Scalar &scalar : tally.scalars())
      llvm::outs() << scalar.text()
                   << (scalar.isExact ? "\n" : " (the mean of the batches' own)\n");
    auto hasAxes = [](const build::Port &port) { return !port.bounds.empty(); };
    if (writes()) {
      BERTH_CHECK(output.commit(tally));
      llvm::outs() << llvm::formatv("Wrote '{0}': {1}\n", arguments.output, output.contents());
    } else if (llvm::any_of(entries.front()->outputs, hasAxes)) {
      llvm::outs() << "Add -o FILE to write " << output.contents() << "\n";
    }
    return Error::success();
  }

  const Arguments &arguments;
  source::ModelText text;
  build::PlannedProject planned;
  llvm::SmallVector<const build::Signature *> entries;
  training::LoadedModel model;
  Weights weights;
  data::DataSet data{model};
  data::OutputFile output{model};
  data::Tally tally;
};

} // namespace

Error runRun(const Arguments &arguments) { return Runner(arguments).run(); }

} // namespace berth::driver
