// Sizes: the values that a program's symbols have, and the shapes that follow from them.

#pragma once

#include "runtime/abi/Program.h"
#include "runtime/abi/Status.h"
#include "runtime/abi/View.h"

#include <array>
#include <span>
#include <string_view>

namespace berth::runtime {

class Sizes {
public:
  struct Shape {
    std::array<int64_t, maxViewRank> sizes = {};
    size_t rank = 0;
    size_t bytes = 0;

    std::span<const int64_t> axes() const { return {sizes.data(), rank}; }
  };

  /// Each starts at its highest.
  explicit Sizes(const berth_program &program);

  Status set(std::string_view name, int64_t value);
  /// Gives the entry's inputs these shapes. After a failure the values mean nothing.
  Status fit(const berth_entry_info &entry, std::span<const berth_input_shape> shapes);

  Shape shapeOf(const Binding &binding) const;
  /// A bit for each that differs.
  uint64_t differencesFrom(const Sizes &other) const;
  int64_t *data() { return values.data(); }

private:
  /// Sets the one size that an axis still depends on, if there is just one.
  Status solve(const Binding &input, size_t axis, int64_t wanted, uint64_t &unknown);

  const berth_program *program;
  std::array<int64_t, 64> values = {};
};

} // namespace berth::runtime
