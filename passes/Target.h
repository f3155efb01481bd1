// Target: all that planning knows about the machine that runs the kernels.
//
// The rates are those of a typical CPU or of a GPU's data sheet, and never measured at compile
// time, so that a model gets the same plan everywhere.

#pragma once

#include <cstdint>

namespace berth {

enum class TargetKind : uint8_t { Cpu, Cuda };

inline const char *nameOf(TargetKind kind) { return kind == TargetKind::Cuda ? "cuda" : "cpu"; }

/// To what the factors of f32 products may be rounded.
enum class Precision : uint8_t { F32, Tf32, Bf16, F16 };

/// Where tensors may wait, outside the memory of the device that computes.
enum class Offload : uint8_t { None, Host, File };

/// A server core with AVX-512.
struct Cpu {
  static constexpr double launchSeconds = 0.3e-6;
  static constexpr double flopsPerSecond = 165e9;
  static constexpr double instructionsPerSecond = 40e9;
  static constexpr double bytesPerSecond = 12e9;
  /// The shares of its FLOPs that attention and other routines reach, beside a matmul.
  static constexpr double attentionEfficiency = 0.7;
  static constexpr double otherEfficiency = 0.8;
  static constexpr double bf16MatmulGain = 2;
  static constexpr double bf16AttentionGain = 1.5;
  static constexpr double wakeSeconds = 2e-6;
  /// A matmul fetches its operands behind its arithmetic, which hides the rest of their time.
  static constexpr double exposedMatmulTraffic = 0.45;
  /// Less work than this is not worth another thread.
  static constexpr double secondsPerThread = 6e-6;
  /// Beyond this many threads, memory gets no faster.
  static constexpr double threadsThatFillMemory = 12;
};

struct Gpu {
  const char *name;
  double multiprocessors;
  /// FLOPs a second, without sparsity. A type that the tensor cores lack has the rate of f32.
  double f32, tf32, bf16, f16;
  double bytesPerSecond;
  /// To pinned memory of the host, and to other GPUs.
  double hostBytesPerSecond, peerBytesPerSecond;

  /// For each node of a graph.
  static constexpr double launchSeconds = 3e-6;
  /// The shares of a GPU's peak rates that are assumed.
  static constexpr double memoryEfficiency = 0.8;
  static constexpr double matmulEfficiency = 0.7;
  static constexpr double otherEfficiency = 0.4;
  /// Tensor cores that must be fed an element at a time take this much longer.
  static constexpr double oddPitchSlowdown = 3;
  /// With this many independent pieces of work for each multiprocessor, a GPU runs at half its
  /// rates.
  static constexpr double halfBusy = 768;
  static constexpr double tensorCoresHalfBusy = 4096;
  /// The terms of a sum that one GPU thread takes before the sum is worth splitting.
  static constexpr double termsPerThread = 512;
  /// The threads that can share one row of a fused kernel.
  static constexpr double threadsPerRow = 256;
};

struct Target {
  TargetKind kind = TargetKind::Cpu;
  /// The most CPU threads that the program may use; each needs its own workspace.
  int64_t threads = 1;
  Precision precision = Precision::F32;
  /// Of the GPU: 90 for sm_90.
  int64_t capability = 90;
  /// On a GPU, the bytes that one routine may take only to run faster. The search tries less, too.
  int64_t room = ampleRoom;
  Offload offload = Offload::None;
  /// How many ranks divide the state between them; 1 if each holds all.
  int64_t shards = 1;

  static constexpr int64_t ampleRoom = int64_t{512} << 20;

  /// Whether they take every type. Older ones take only f16.
  bool hasTensorCores() const { return kind == TargetKind::Cuda && capability >= 80; }
  bool movesTensors() const { return offload != Offload::None || shards > 1; }
  /// Of every tensor and workspace, in bytes.
  int64_t alignment() const { return kind == TargetKind::Cuda ? 256 : 64; }

  /// The one that stands for its compute capability.
  Gpu gpu() const {
    if (capability < 80)
      return {"T4", 40, 8.1e12, 8.1e12, 8.1e12, 65e12, 320e9, 12e9, 8e9};
    if (capability == 80)
      return {"A100", 108, 19.5e12, 156e12, 312e12, 312e12, 2039e9, 24e9, 230e9};
    if (capability < 90 || capability >= 120)
      return {"L4", 58, 30.3e12, 60e12, 121e12, 121e12, 300e9, 24e9, 16e9};
    return {"H100", 132, 67e12, 494e12, 989e12, 989e12, 3350e9, 50e9, 350e9};
  }
};

} // namespace berth
