// What the user asked of a plan.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace berth {

enum class TargetKind : uint8_t { Cpu, Cuda };

/// To what the factors of f32 products may be rounded.
enum class Precision : uint8_t { F32, Tf32, Bf16 };

struct Target {
  TargetKind kind = TargetKind::Cpu;
  /// The most CPU threads that the program may use; each needs its own workspace.
  int64_t threads = 1;
  Precision precision = Precision::F32;
  /// Of the GPU: 90 for sm_90.
  int64_t capability = 90;
  /// On a GPU, the bytes that one routine may take only to run faster. The search tries less, too.
  int64_t room = ampleRoom;

  static constexpr int64_t ampleRoom = int64_t{512} << 20;

  bool hasTensorCores() const { return kind == TargetKind::Cuda && capability >= 80; }
  /// Of every tensor and workspace, in bytes.
  int64_t alignment() const { return kind == TargetKind::Cuda ? 256 : 64; }
};

/// With `None`, gradients are added to `NAME.grad` and parameters stay as they are.
enum class Optimizer : uint8_t { None, Sgd, Momentum, Adam, AdamW };

struct PlanOptions {
  Target target;
  Optimizer optimizer = Optimizer::AdamW;
  /// The first value of the threshold on the norm of all gradients.
  std::optional<double> clipNorm;
  /// How many training calls make an update.
  int64_t accumulate = 1;
  bool skipNonfinite = false;
  bool dataParallel = false;
  /// Whether the model must have an entry that evaluates.
  bool evaluate = false;
  /// The format for the frozen weights of matmuls, if any, and patterns for those to leave alone.
  std::string quantize = {};
  std::vector<std::string> quantizeSkip = {};
  /// A bound on `total_bytes`.
  std::optional<int64_t> budget;
  /// In place of a budget: the smallest plan found, however slow.
  bool smallest = false;

  /// Whether gradients are summed in accumulators, for an entry of its own to apply.
  bool accumulates() const { return accumulate > 1 || dataParallel; }
};

} // namespace berth
