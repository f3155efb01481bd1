// Gemm: a batch of matrix products, cut into blocks for the caches and tasks for the threads.
//
// A subclass says where each block of an operand lies, or builds it in a buffer. So an operand
// need not exist as a matrix. One thread sums each element of the result, in order of depth.

#pragma once

#include "runtime/cpu/Blocks.h"
#include "runtime/cpu/Device.h"

namespace berth::cpu {

struct Range {
  int64_t begin = 0;
  int64_t size = 0;

  int64_t end() const { return begin + size; }
};

/// [0, size) in `count` pieces that begin at multiples of `unit` and are as equal as that allows.
struct Split {
  int64_t size;
  int64_t unit;
  int64_t count;

  /// The fewest pieces that are no longer than `maximum`, or than one unit.
  static Split atMost(int64_t size, int64_t unit, int64_t maximum) {
    return {size, unit, divideUp(divideUp(size, unit), math::maxsi<int64_t>(1, maximum / unit))};
  }

  int64_t units() const { return divideUp(size, unit); }
  int64_t longest() const { return math::minsi(divideUp(units(), count) * unit, size); }
  bool canGrow() const { return count < units(); }
  Range operator[](int64_t piece) const {
    const int64_t begin = units() * piece / count * unit;
    return {begin, math::minsi(units() * (piece + 1) / count * unit, size) - begin};
  }
};

class Gemm {
public:
  /// The most rows that `lhsBlock` is asked to build at once.
  static constexpr int64_t builtRows = 8 * tileRows;

  /// How the blocks of `lhs` are come by.
  enum class Access : uint8_t {
    Built,      ///< They are built in the buffer.
    AlongDepth, ///< They are read in place, where neighbours in depth are adjacent.
  };

  struct Problem {
    int64_t batches = 1;
    int64_t rows = 0;
    int64_t columns = 0;
    int64_t depth = 0;
    float alpha = 1;
    Access lhs = Access::Built;
  };

  /// out = alpha * lhs @ rhs + addend. Each thread needs 64 KiB of the workspace, and uses up to
  /// 648 KiB.
  void run(Device &device, const Problem &problem, runtime::Workspace workspace) const;

protected:
  ~Gemm() = default;

  /// If the operand is `Built`, `buffer` holds `builtRows * roundUp(depth.size, lanes)` floats.
  virtual Matrix<const float> lhsBlock(int64_t batch, Range rows, Range depth,
                                       float *buffer) const = 0;
  /// `buffer` always has the room that `packPanels` needs. Ranges begin at multiples of `lanes`.
  virtual Panels rhsBlock(int64_t batch, Range depth, Range columns, float *buffer) const = 0;
  /// The memory that `rhsBlock` will read, if that is worth fetching early.
  virtual Runs rhsSource(int64_t /*batch*/, Range /*depth*/, Range /*columns*/) const { return {}; }
  /// The same for an `lhsBlock` that is built.
  virtual Runs lhsSource(int64_t /*batch*/, Range /*rows*/, Range /*depth*/) const { return {}; }
  /// Has no data if there is nothing to add.
  virtual Matrix<const float> addendMatrix(int64_t batch) const = 0;
  virtual Matrix<float> outMatrix(int64_t batch) const = 0;

private:
  /// `afterwards` is what this thread will likely read first in its next task.
  void runTask(const Device &device, const Problem &problem, int64_t batch, Range rows,
               Range columns, int64_t depthStep, float *buffer, Runs afterwards) const;
};

/// Cuts finer, so that the threads finish soonest. Each cut has some operand fetched once more.
void splitForThreads(const Gemm::Problem &problem, int threads, Split &rows, Split &columns);

/// If the product may be paused, cuts its rows until a task takes only some tens of milliseconds.
void splitForPausing(const Device &device, int64_t depth, Split &rows, Split columns);

} // namespace berth::cpu
