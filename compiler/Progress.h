// Progress: one line on the terminal that says what is taking the time.

#pragma once

#include "llvm/ADT/Twine.h"

namespace berth {

/// Shows a task for as long as it lives, after those of any others that do. Nothing is written
/// unless standard error, or the descriptor that BERTH_PROGRESS_FD names, is a terminal.
class Progress {
public:
  explicit Progress(const llvm::Twine &task);
  ~Progress();
  Progress(const Progress &) = delete;
  Progress &operator=(const Progress &) = delete;

  /// Threads may call this at once.
  void show(const llvm::Twine &task) const;

  /// Wipes the line, so that something else can be printed.
  static void clear();

private:
  size_t depth;
};

} // namespace berth
