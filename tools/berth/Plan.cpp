// `berth plan`: the report, and the questions that follow from it. One about another batch, budget
// or set of parameters is answered by planning that, so no answer is an estimate.

#include "compiler/Errors.h"
#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/pipeline/PlanModel.h"
#include "compiler/report/Answers.h"
#include "compiler/report/Page.h"
#include "compiler/report/Why.h"
#include "tools/berth/Commands.h"
#include "tools/berth/WholeFile.h"

#include "llvm/Support/Path.h"

namespace json = llvm::json;

namespace berth::driver {
namespace {

/// Far below where a tensor's size could overflow.
constexpr int64_t maxBatch = int64_t{1} << 24;

class Inquiry {
public:
  Inquiry(const Arguments &arguments, const source::ModelText &text)
      : arguments(arguments), questions(arguments.questions), text(text), options(arguments.plan) {}

  llvm::Error run() {
    if (questions.largestBatch)
      BERTH_CHECK(findLargestBatch());
    bool wantsReasons = !questions.why.empty() || !questions.html.empty();
    BERTH_CHECK(pipeline::planModel(text, options, context, {wantsReasons}).moveInto(model));
    if (questions.curve)
      BERTH_CHECK(findCurve());
    bool showsReport = arguments.json || (questions.why.empty() && !questions.curve);
    if (showsReport && options.choosesTraining() && model->trainsAsWritten)
      BERTH_CHECK(planAsWritten());
    if (!questions.why.empty())
      BERTH_CHECK(report::askWhy(questions.why, *model, options).moveInto(why));
    if (!questions.html.empty())
      BERTH_CHECK(writePage());

    if (questions.html == "-")
      return llvm::Error::success();
    if (arguments.json)
      printJSON();
    else
      printText(showsReport, llvm::outs());
    return llvm::Error::success();
  }

private:
  PlanOptions smallest() const {
    PlanOptions changed = options;
    changed.budget.reset();
    changed.smallest = true;
    return changed;
  }

  /// Ends at a batch that fits, beside the next one, which does not. The smallest plan grows about
  /// in line with the batch, so a line through two known sizes guesses well; halving the gap in
  /// every third round bounds the cost where it does not.
  llvm::Error findLargestBatch() {
    struct Trial {
      int64_t batch = 0;
      int64_t bytes = 0;
    };
    int64_t budget = arguments.plan.budget.value_or(0);
    Trial earlier;
    Trial fits;
    std::optional<Trial> exceeds;
    for (int64_t round = 0, batch = 2;; ++round) {
      Progress progress("a batch of " + llvm::Twine(batch));
      options.batch = batch;
      llvm::Expected<report::PlannedModel> plan = pipeline::planModel(text, smallest(), context);
      if (!plan)
        return plan.takeError();
      if (Trial result = {batch, plan->report.totalBytes()}; result.bytes <= budget)
        earlier = std::exchange(fits, result);
      else
        exceeds = result;
      int64_t limit = exceeds ? exceeds->batch - 1 : std::min(maxBatch, 16 * fits.batch);
      if (fits.batch >= limit)
        break;
      Trial other = exceeds.value_or(earlier);
      double slope = static_cast<double>(other.bytes - fits.bytes) /
                     static_cast<double>(other.batch - fits.batch);
      double more = static_cast<double>(limit - fits.batch);
      if (exceeds && round % 3 == 2)
        more /= 2;
      else if (slope > 0 && other.batch > 0)
        more = std::min(more, static_cast<double>(budget - fits.bytes) / slope);
      batch = fits.batch + std::max<int64_t>(1, static_cast<int64_t>(more));
    }
    // If not even one sample fits, planning for it says what fills the budget.
    options.batch = std::max<int64_t>(1, fits.batch);
    return llvm::Error::success();
  }

  llvm::Error findCurve() {
    llvm::Expected<report::PlannedModel> least =
        pipeline::planModel(text, smallest(), context, {.wantsCurve = true});
    if (!least)
      return least.takeError();
    // Packing leaves gaps, so a plan with a lower peak may be no smaller.
    for (report::MemoryReport &report :
         least->journal->curves[report::modelEntryOf(least->report.mainEntry())])
      if (100 * report.stepBytes() > 101 * least->report.stepBytes() &&
          (curve.empty() || report.totalBytes() < curve.back().totalBytes()))
        curve.push_back(std::move(report));
    curve.push_back(std::move(least->report));
    return llvm::Error::success();
  }

  llvm::Error planAsWritten() {
    Progress progress("as written");
    PlanOptions unchosen = options;
    unchosen.train = unchosen.freeze = {};
    llvm::Expected<report::PlannedModel> plan =
        pipeline::planModel(text, unchosen, context, {.mayExceedBudget = true});
    if (plan)
      asWritten = std::move(plan->report);
    return plan.takeError();
  }

  llvm::Error writePage() const {
    Progress progress("writing the page");
    std::string page;
    llvm::raw_string_ostream out(page);
    report::printPage(llvm::sys::path::stem(arguments.input), *model, arguments.plan, out);
    if (questions.html != "-")
      return writeWholeFile(questions.html, page);
    llvm::outs() << page;
    return llvm::Error::success();
  }

  void printText(bool showsReport, llvm::raw_ostream &out) const {
    llvm::ListSeparator gap("\n");
    if (options.batch)
      out << gap
          << llvm::formatv("The largest batch within {0} is {1:n}.\n",
                           formatSize(arguments.plan.budget.value_or(0)), *options.batch);
    if (showsReport)
      report::printReport(model->report, out << gap);
    if (showsReport && asWritten)
      report::printComparison(*asWritten, model->report, out << gap);
    if (why)
      report::printWhy(*why, out << gap);
    if (questions.curve) {
      report::printCurve(curve, out << gap);
      report::printTimeline(
          model->module.get().lookupSymbol<plan::EntryOp>(model->report.mainEntry().name),
          out << gap);
    }
  }

  void printJSON() const {
    json::Value report = report::toJSON(model->report);
    json::Object &object = *report.getAsObject();
    if (options.batch)
      object["largest_batch"] = *options.batch;
    if (why)
      object["why"] = report::toJSON(*why);
    if (questions.curve)
      object["curve"] = json::Array(llvm::map_range(
          curve, [](const report::MemoryReport &point) { return report::toJSON(point); }));
    if (asWritten) {
      object["as_written"] = report::toJSON(*asWritten);
      std::string summary = object.getString("summary").value_or("").str() + "\n";
      llvm::raw_string_ostream out(summary);
      report::printComparison(*asWritten, model->report, out);
      object["summary"] = summary;
    }
    llvm::outs() << llvm::formatv("{0:2}\n", report);
  }

  const Arguments &arguments;
  const Questions &questions;
  const source::ModelText &text;
  PlanOptions options;
  mlir::MLIRContext context{mlir::MLIRContext::Threading::DISABLED};
  std::optional<report::PlannedModel> model;
  std::optional<report::MemoryReport> asWritten;
  std::optional<report::Why> why;
  std::vector<report::MemoryReport> curve;
};

} // namespace

llvm::Error runPlan(const Arguments &arguments) {
  llvm::Expected<source::ModelText> text = source::readModel(arguments.input);
  return text ? Inquiry(arguments, *text).run() : text.takeError();
}

} // namespace berth::driver
