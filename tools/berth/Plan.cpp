// A question about another batch, budget or set of parameters is answered by planning that, so no
// answer is an estimate.

#include "tools/berth/Plan.h"

#include "compiler/Progress.h"
#include "compiler/Sizes.h"
#include "compiler/explain/Answers.h"
#include "compiler/explain/Page.h"
#include "compiler/explain/Why.h"
#include "tools/berth/Errors.h"
#include "tools/berth/WholeFile.h"

#include "llvm/Support/Path.h"

namespace json = llvm::json;

namespace berth {
namespace {

/// Far below where a tensor's size could overflow.
constexpr int64_t mostBatch = int64_t{1} << 24;

class Inquiry {
public:
  Inquiry(const Arguments &arguments, mlir::MLIRContext &context)
      : arguments(arguments), questions(arguments.questions), context(context),
        request{arguments.training} {}

  llvm::Expected<bool> run() {
    if (questions.largestBatch && !findLargestBatch())
      return false;
    Request main = request;
    main.wantsReasons = !questions.why.empty() || !questions.html.empty();
    model = planWith(arguments.plan, main);
    if (!model || (questions.curve && !findCurve()))
      return false;
    bool showsReport = arguments.json || (questions.why.empty() && !questions.curve);
    if (showsReport && !arguments.training.empty() && model->trainsAsWritten && !planAsWritten())
      return false;
    if (!questions.why.empty())
      if (llvm::Error error = askWhy(questions.why, *model, arguments.plan).moveInto(why))
        return error;
    if (!questions.html.empty())
      if (llvm::Error error = writePage())
        return error;

    if (questions.html == "-")
      return true;
    if (arguments.json)
      printJSON();
    else
      printText(showsReport, llvm::outs());
    return true;
  }

private:
  std::optional<PlannedModel> planWith(const PlanOptions &options, const Request &changes) const {
    return planModelFile(arguments.input, options, context, changes);
  }

  PlanOptions smallest() const {
    PlanOptions options = arguments.plan;
    options.budget.reset();
    options.smallest = true;
    return options;
  }

  /// Ends at a batch that fits, beside the next one, which does not. The smallest plan grows about
  /// in line with the batch, so a line through two known sizes guesses well; halving the gap in
  /// every third round bounds the cost where it does not.
  bool findLargestBatch() {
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
      Request trial = request;
      trial.batch = batch;
      std::optional<PlannedModel> plan = planWith(smallest(), trial);
      if (!plan)
        return false;
      if (Trial result = {batch, plan->report.totalBytes()}; result.bytes <= budget)
        earlier = std::exchange(fits, result);
      else
        exceeds = result;
      int64_t limit = exceeds ? exceeds->batch - 1 : std::min(mostBatch, 16 * fits.batch);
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
    request.batch = std::max<int64_t>(1, fits.batch);
    return true;
  }

  bool findCurve() {
    Request sampling = request;
    sampling.wantsCurve = true;
    std::optional<PlannedModel> least = planWith(smallest(), sampling);
    if (!least)
      return false;
    // Packing leaves gaps, so a plan with a lower peak may be no smaller.
    for (MemoryReport &report : least->journal->curves[modelEntryOf(least->report.mainEntry())])
      if (100 * report.stepBytes() > 101 * least->report.stepBytes() &&
          (curve.empty() || report.totalBytes() < curve.back().totalBytes()))
        curve.push_back(std::move(report));
    curve.push_back(std::move(least->report));
    return true;
  }

  bool planAsWritten() {
    Progress progress("as written");
    std::optional<PlannedModel> plan =
        planWith(arguments.plan, {.batch = request.batch, .mayExceedBudget = true});
    if (plan)
      asWritten = std::move(plan->report);
    return plan.has_value();
  }

  llvm::Error writePage() const {
    Progress progress("writing the page");
    std::string page;
    llvm::raw_string_ostream out(page);
    printPage(llvm::sys::path::stem(arguments.input), *model, arguments.plan, out);
    if (questions.html != "-")
      return writeWholeFile(questions.html, page);
    llvm::outs() << page;
    return llvm::Error::success();
  }

  void printText(bool showsReport, llvm::raw_ostream &out) const {
    llvm::ListSeparator gap("\n");
    if (request.batch)
      out << gap
          << llvm::formatv("The largest batch within {0} is {1:n}.\n",
                           formatSize(arguments.plan.budget.value_or(0)), *request.batch);
    if (showsReport)
      printReport(model->report, out << gap);
    if (showsReport && asWritten)
      printComparison(*asWritten, model->report, out << gap);
    if (why)
      printWhy(*why, out << gap);
    if (questions.curve) {
      printCurve(curve, out << gap);
      printTimeline(
          model->module.get().lookupSymbol<mlir::func::FuncOp>(model->report.mainEntry().name),
          out << gap);
    }
  }

  void printJSON() const {
    json::Value report = toJSON(model->report);
    json::Object &object = *report.getAsObject();
    if (request.batch)
      object["largest_batch"] = *request.batch;
    if (why)
      object["why"] = toJSON(*why);
    if (questions.curve)
      object["curve"] = json::Array(
          llvm::map_range(curve, [](const MemoryReport &point) { return toJSON(point); }));
    if (asWritten) {
      object["as_written"] = toJSON(*asWritten);
      std::string summary = object.getString("summary").value_or("").str() + "\n";
      llvm::raw_string_ostream text(summary);
      printComparison(*asWritten, model->report, text);
      object["summary"] = summary;
    }
    llvm::outs() << llvm::formatv("{0:2}\n", report);
  }

  const Arguments &arguments;
  const Questions &questions;
  mlir::MLIRContext &context;
  Request request;
  std::optional<PlannedModel> model;
  std::optional<MemoryReport> asWritten;
  std::optional<Why> why;
  std::vector<MemoryReport> curve;
};

} // namespace

llvm::Expected<bool> answerQuestions(const Arguments &arguments, mlir::MLIRContext &context) {
  return Inquiry(arguments, context).run();
}

} // namespace berth
