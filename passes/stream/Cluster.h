// Cluster: a set of ops in one block that can run together, a piece at a time.
//
// Pieces pass from member to member. Anything else that a member reads exists before the cluster
// starts, and anything else that reads a member can wait until it ends.

#pragma once

#include "passes/stream/Cut.h"
#include "passes/stream/Obstacle.h"

#include "llvm/ADT/MapVector.h"

namespace berth::stream {

struct Cluster {
  struct Member {
    Cut cut;
    /// Cheap work that feeds the cluster. The op also stays outside, for any other user.
    bool copied = false;
  };

  /// In program order.
  llvm::MapVector<mlir::Operation *, Member> members;
  /// The first op that reads a large piece, and could not join.
  std::optional<Obstacle> obstacle;

  bool empty() const { return members.empty(); }
  bool contains(mlir::Operation *op) const { return members.contains(op); }
  /// The axis along which a member's result is cut, or `Cut::whole` for a sum.
  std::optional<int64_t> axisOf(mlir::Value value) const;
  bool isInPieces(mlir::Value value) const {
    return axisOf(value).value_or(Cut::whole) != Cut::whole;
  }
  /// The most pieces that it can run in.
  Size parts() const;
  int64_t countHeavy() const;
  /// The results that only the cluster makes, and that other ops read.
  llvm::SmallVector<mlir::Value> outputs() const;
};

/// How far a cluster may grow from its seed.
struct Reach {
  /// The cluster is for keeping values above this many bytes in pieces, and takes no more ops than
  /// that needs. With 0, it takes all that it can.
  int64_t large = 0;
  /// Whether it may hold both forward and backward.
  bool acrossBoundary = false;
  /// If given, it holds only ops that come after this one.
  mlir::Operation *start = nullptr;
  /// If given, it holds none of these.
  const llvm::DenseSet<mlir::Operation *> *excluded = nullptr;
};

/// The cluster around a heavy op whose result is cut along `axis`; empty if it cannot be.
Cluster growCluster(mlir::OpResult seed, int64_t axis, Reach reach);

/// The tensor in which a loop puts `value` together from its pieces.
TensorType collectedType(mlir::Value value);
/// Whether that takes more than `bytes`.
bool isLargerThan(mlir::Value value, int64_t bytes);

/// Calls `visit` on each operand of `op`, and on each value that its regions take from outside.
void forEachInput(mlir::Operation *op, llvm::function_ref<void(mlir::Value)> visit);

} // namespace berth::stream
