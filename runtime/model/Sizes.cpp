#include "runtime/model/Sizes.h"

#include "runtime/files/TensorInfo.h"
#include "runtime/model/Program.h"

#include <algorithm>
#include <bit>
#include <cinttypes>
#include <ranges>
#include <string>

namespace berth::runtime {

Sizes::Sizes(const berth_program &program) : program(&program) {
  std::ranges::transform(program.sizes, values.begin(), &berth_size_info::highest);
}

Status Sizes::set(std::string_view name, int64_t value) {
  for (size_t slot = 0; slot < program->sizes.size(); ++slot) {
    const berth_size_info &size = program->sizes[slot];
    if (name != size.name)
      continue;
    if (value < size.lowest || value > size.highest)
      return Status::error(BERTH_INVALID_ARGUMENT,
                           "the size '%s' is %" PRId64 ", but was planned from %" PRId64
                           " up to %" PRId64,
                           size.name, value, size.lowest, size.highest);
    values[slot] = value;
    return {};
  }
  return Status::error(BERTH_INVALID_ARGUMENT,
                       "the model has no size named '%s'; berth_program_size lists them",
                       std::string(name).c_str());
}

Sizes::Shape Sizes::shapeOf(const Binding &binding) const {
  Shape shape = {.rank = binding.info.rank, .bytes = binding.info.bytes};
  std::copy_n(binding.info.shape, shape.rank, shape.sizes.begin());
  if (!binding.measure)
    return shape;
  binding.measure(values.data(), shape.sizes.data());
  shape.bytes = elementBytes(binding.info.dtype);
  for (int64_t size : shape.axes())
    shape.bytes *= static_cast<size_t>(size);
  return shape;
}

uint64_t Sizes::differencesFrom(const Sizes &other) const {
  uint64_t bits = 0;
  for (size_t slot = 0; slot < program->sizes.size(); ++slot)
    bits |= static_cast<uint64_t>(values[slot] != other.values[slot]) << slot;
  return bits;
}

// An axis that is no plain size is taken to grow with each of its own. `fit` checks the outcome.
Status Sizes::solve(const Binding &input, size_t axis, int64_t wanted, uint64_t &unknown) {
  auto axisWith = [&](size_t slot, int64_t value) {
    Sizes changed = *this;
    changed.values[slot] = value;
    return changed.shapeOf(input).sizes[axis];
  };
  uint64_t open = 0;
  for (size_t slot = 0; slot < program->sizes.size(); ++slot)
    if (auto [_, lowest, highest] = program->sizes[slot];
        (unknown >> slot & 1U) && axisWith(slot, lowest) != axisWith(slot, highest))
      open |= uint64_t{1} << slot;
  if (!std::has_single_bit(open))
    return {};
  auto slot = static_cast<size_t>(std::countr_zero(open));
  const berth_size_info &size = program->sizes[slot];
  unknown &= ~open;
  if (std::string_view(input.info.axes[axis]) == size.name)
    return set(size.name, wanted);
  values[slot] = *std::ranges::partition_point(
      std::views::iota(size.lowest, size.highest + 1),
      [&](int64_t value) { return value < size.highest && axisWith(slot, value) < wanted; });
  return {};
}

Status Sizes::fit(const berth_entry_info &entry, std::span<const berth_input_shape> shapes) {
  auto inputFor = [&](const berth_input_shape &wanted) -> const Binding * {
    for (const berth_tensor_info *input : std::span(entry.inputs, entry.input_count))
      if (input->slot && std::string_view(input->slot) == wanted.name)
        return findBinding(*program, input->name);
    return nullptr;
  };
  for (const berth_input_shape &wanted : shapes) {
    if (!wanted.name || (wanted.rank && !wanted.shape))
      return Status::error(BERTH_INVALID_ARGUMENT, "the name or shape of input %td is null",
                           &wanted - shapes.data());
    if (!inputFor(wanted))
      return Status::error(BERTH_INVALID_ARGUMENT, "'%s' has no input '%s'", entry.name,
                           wanted.name);
  }

  for (uint64_t unknown = ~uint64_t{0}, before = 0; unknown != before;) {
    before = unknown;
    for (const berth_input_shape &wanted : shapes)
      if (const Binding &input = *inputFor(wanted);
          (input.sizeBits & unknown) && input.info.rank == wanted.rank)
        for (size_t axis = 0; axis < wanted.rank; ++axis)
          BERTH_TRY(solve(input, axis, wanted.shape[axis], unknown));
  }

  for (const berth_input_shape &wanted : shapes) {
    const Binding &input = *inputFor(wanted);
    Shape shape = shapeOf(input);
    std::span given(wanted.shape, wanted.rank);
    if (!std::ranges::equal(shape.axes(), given))
      return Status::error(
          BERTH_INVALID_ARGUMENT, "input '%s' is %s, but its type %s makes it %s here", wanted.name,
          shapeText(given).c_str(), typeText(input.info).c_str(), shapeText(shape.axes()).c_str());
  }
  return {};
}

} // namespace berth::runtime
