#include "compiler/Progress.h"

#include "llvm/ADT/StringExtras.h"

#include <mutex>
#include <sys/ioctl.h>
#include <unistd.h>
#include <vector>

namespace berth {
namespace {

struct Line {
  Line() {
    if (llvm::StringRef(std::getenv("BERTH_PROGRESS_FD")).getAsInteger(10, terminal))
      terminal = STDERR_FILENO;
    isWanted = isatty(terminal) != 0 && llvm::StringRef(std::getenv("TERM")) != "dumb";
  }

  void draw(std::string text) const {
    // A line that wraps could not be wiped.
    if (winsize size = {}; ioctl(terminal, TIOCGWINSZ, &size) == 0 && size.ws_col > 0)
      text.resize(std::min<size_t>(text.size(), size.ws_col - 1));
    text = "\r" + text + "\x1b[K";
    std::ignore = write(terminal, text.data(), text.size());
  }

  void drawTasks() const {
    if (isWanted)
      draw(tasks.empty() ? "" : "berth: " + llvm::join(tasks, ": "));
  }

  int terminal = STDERR_FILENO;
  bool isWanted = false;
  std::vector<std::string> tasks;
  std::mutex mutex;
};

Line &theLine() {
  static Line line;
  return line;
}

} // namespace

Progress::Progress(const llvm::Twine &task) {
  Line &line = theLine();
  std::scoped_lock lock(line.mutex);
  depth = line.tasks.size();
  line.tasks.push_back(task.str());
  line.drawTasks();
}

Progress::~Progress() {
  Line &line = theLine();
  std::scoped_lock lock(line.mutex);
  line.tasks.resize(depth);
  line.drawTasks();
}

void Progress::show(const llvm::Twine &task) const {
  Line &line = theLine();
  std::scoped_lock lock(line.mutex);
  line.tasks[depth] = task.str();
  line.drawTasks();
}

void Progress::clear() {
  Line &line = theLine();
  std::scoped_lock lock(line.mutex);
  if (line.isWanted)
    line.draw("");
}

} // namespace berth
