// Layout: where a model's weights lie in the files of some library. `berth.export` finds that out,
// so the runtime has no rules about any library. The JSON is a list of such objects:
//
//   {"weights": [{"weight": "transformer.wte.weight", "name": "wte.weight"},
//                {"weight": "experts", "parts": [{"name": "0.w", "shape": [4, 2],
//                                                 "from": 0, "to": 0, "axes": [[8, 1, 1]]}, ...]}],
//    "unused": [{"name": "pooler.bias", "shape": [768]}],
//    "adapter": {"weights_file": "...", "settings_file": "...", "settings": "the file's text",
//                "required": [{"key": "lora_alpha", "values": ["8", "8.0"]}]}}

#pragma once

#include "runtime/abi/Status.h"

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace berth::runtime {

/// A box of elements that lies, with strides, in a stored tensor and in a weight.
struct Region {
  struct Axis {
    int64_t size;
    int64_t fromStride;
    int64_t toStride;
  };

  int64_t from = 0;
  int64_t to = 0;
  std::vector<Axis> axes; ///< At least one, by falling `toStride`.

  /// Its count of elements, or nothing unless it lies within tensors of so many.
  std::optional<int64_t> countWithin(int64_t storedElements, int64_t weightElements) const;
};

struct Layout {
  struct Part {
    std::string name;
    /// Without a region, the stored tensor is the whole weight, and has its shape.
    std::optional<Region> region;
    std::vector<int64_t> shape;
  };
  using Parts = std::vector<Part>;

  /// A folder of weights that mean something only with the settings beside them.
  struct Adapter {
    std::string weightsFile;
    std::string settingsFile;
    std::string settingsText;
    /// By a key of that JSON object, the values that the program was compiled for, without spaces.
    /// An empty one stands for its absence.
    std::map<std::string, std::vector<std::string>> required;
  };

  /// By the weight's name. A tied one may be stored more than once.
  std::multimap<std::string, Parts, std::less<>> weights;
  /// The shapes of what such files hold, and the model does without.
  std::map<std::string, std::vector<int64_t>, std::less<>> unused;
  std::optional<Adapter> adapter;
};

Status parseLayouts(std::string_view json, std::vector<Layout> &outLayouts);

} // namespace berth::runtime
