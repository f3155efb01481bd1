#include "compiler/build/PlannedProject.h"

#include "compiler/Errors.h"
#include "compiler/build/BuildCache.h"
#include "compiler/pipeline/PlanModel.h"
#include "compiler/report/Wording.h"

#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"

namespace json = llvm::json;

namespace berth::build {
namespace {

llvm::Expected<PlannedProject> planAfresh(const source::ModelText &text, const PlanOptions &plan,
                                          const emit::ProjectOptions &options) {
  mlir::MLIRContext context(mlir::MLIRContext::Threading::DISABLED);
  llvm::Expected<report::PlannedModel> model = pipeline::planModel(text, plan, context);
  if (!model)
    return model.takeError();
  const report::EntryReport &main = model->report.mainEntry();
  return PlannedProject{emit::emitProject(*model->module, model->report, options),
                        report::toJSON(model->report),
                        report::unicode(main.name),
                        stringifyEntryKind(main.kind).str(),
                        model->report.totalBytes(),
                        signaturesOf(*model->module)};
}

/// Another build of Berth may plan otherwise.
std::string describeThisProgram() {
  std::string path = llvm::sys::fs::getMainExecutable(nullptr, nullptr);
  llvm::sys::fs::file_status status;
  std::ignore = llvm::sys::fs::status(path, status);
  return llvm::formatv("{0} {1} {2}", path, status.getSize(),
                       status.getLastModificationTime().time_since_epoch().count());
}

llvm::Error store(const PlannedProject &planned, llvm::StringRef path) {
  json::Array files;
  for (const emit::SourceFile &file : planned.project.model)
    files.push_back(json::Array{file.path, file.text});
  return llvm::writeToOutput(path, [&](llvm::raw_ostream &out) {
    out << json::Object{{"files", std::move(files)}, {"cudnn", planned.project.mayUseCudnn},
                        {"report", planned.report},  {"entry", planned.entry},
                        {"kind", planned.kind},      {"bytes", planned.totalBytes},
                        {"entries", planned.entries}};
    return llvm::Error::success();
  });
}

llvm::Error load(const std::string &path, PlannedProject &planned) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return llvm::createFileError(path, file.getError());
  llvm::Expected<json::Value> stored = json::parse((*file)->getBuffer());
  if (!stored)
    return stored.takeError();
  json::Path::Root root(path);
  json::ObjectMapper fields(*stored, root);
  std::vector<std::vector<std::string>> files;
  if (!fields || !fields.map("files", files) || !fields.map("cudnn", planned.project.mayUseCudnn) ||
      !fields.map("entry", planned.entry) || !fields.map("kind", planned.kind) ||
      !fields.map("bytes", planned.totalBytes) || !fields.map("entries", planned.entries))
    return root.getError();
  planned.report = std::move((*stored->getAsObject())["report"]);
  for (std::vector<std::string> &parts : files)
    planned.project.model.push_back({parts.front(), std::move(parts.back())});
  return llvm::Error::success();
}

} // namespace

llvm::Expected<PlannedProject> planProject(const source::ModelText &text, const PlanOptions &plan,
                                           const emit::ProjectOptions &options,
                                           const std::optional<std::string> &key) {
  if (!key)
    return planAfresh(text, plan, options);

  llvm::Expected<BuildCache> cache = BuildCache::open();
  if (!cache)
    return cache.takeError();
  std::string name = hashTexts({describeThisProgram(), *key, text.text}) + ".json";
  BERTH_CHECK(cache->ensure(name, [&](llvm::StringRef draft) {
    llvm::Expected<PlannedProject> planned = planAfresh(text, plan, options);
    return planned ? store(*planned, draft) : planned.takeError();
  }));
  PlannedProject planned = {{.target = plan.target.kind, .options = options}};
  BERTH_CHECK(load(cache->pathOf(name), planned));
  return planned;
}

} // namespace berth::build
