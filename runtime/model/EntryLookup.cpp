#include "runtime/model/EntryLookup.h"

#include "runtime/files/TensorInfo.h"
#include "runtime/model/Sizes.h"

#include <algorithm>
#include <string>

namespace berth::runtime {
namespace {

std::span<const berth_tensor_info *const> inputsOf(const berth_entry_info &entry) {
  return {entry.inputs, entry.input_count};
}

/// Only a failure allocates, so the common ones are ruled out first.
bool takes(const berth_program &program, const berth_entry_info &entry,
           std::span<const berth_input_shape> shapes) {
  auto isWithinBounds = [&](const berth_input_shape &wanted) {
    return std::ranges::any_of(inputsOf(entry), [&](const berth_tensor_info *input) {
      auto fits = [&](int64_t bound, int64_t size) {
        return input->axes ? size <= bound : size == bound;
      };
      return std::string_view(input->slot) == wanted.name &&
             std::ranges::equal(shapeOf(*input), std::span(wanted.shape, wanted.rank), fits);
    });
  };
  return std::ranges::all_of(shapes, isWithinBounds) && Sizes(program).fit(entry, shapes).ok();
}

Status reportUnplanned(const berth_program &program, berth_entry_kind kind,
                       std::span<const berth_input_shape> shapes) {
  auto append = [](std::string &list, std::string_view name, std::span<const int64_t> shape) {
    list += (list.empty() ? "" : ", ") + std::string(name) + " " + shapeText(shape);
  };
  std::string planned;
  for (const Entry &entry : program.entries) {
    if (entry.info.kind != kind)
      continue;
    std::string inputs;
    for (const berth_tensor_info *input : inputsOf(entry.info))
      append(inputs, input->slot, shapeOf(*input));
    planned += std::string("\n  ") + entry.info.name + ": " + inputs;
  }
  if (planned.empty())
    return Status::error(BERTH_INVALID_ARGUMENT, "the program has no entry of that kind");
  std::string wanted;
  for (const berth_input_shape &input : shapes)
    append(wanted, input.name, {input.shape, input.rank});
  return Status::error(BERTH_INVALID_ARGUMENT, "no entry was planned for %s; there are:%s",
                       wanted.c_str(), planned.c_str());
}

} // namespace

Status findEntry(const berth_program &program, berth_entry_kind kind,
                 std::span<const berth_input_shape> shapes, const berth_entry_info *&outEntry) {
  if (kind == BERTH_ENTRY_BACKWARD)
    return Status::error(BERTH_INVALID_ARGUMENT,
                         "a backward is not found by shape: it follows its forward");
  for (size_t i = 0; i < shapes.size(); ++i)
    if (!shapes[i].name || (shapes[i].rank && !shapes[i].shape))
      return Status::error(BERTH_INVALID_ARGUMENT, "the name or shape of input %zu is null", i);
  for (const Entry &entry : program.entries) {
    if (entry.info.kind == kind && takes(program, entry.info, shapes)) {
      outEntry = &entry.info;
      return {};
    }
  }
  return reportUnplanned(program, kind, shapes);
}

} // namespace berth::runtime
