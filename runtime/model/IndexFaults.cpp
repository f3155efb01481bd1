#include "runtime/model/IndexFaults.h"

#include "runtime/files/TensorInfo.h"

#include <algorithm>
#include <cinttypes>
#include <string>

namespace berth::runtime {
namespace {

std::string coordinatesText(int64_t element, std::span<const int64_t> shape) {
  std::vector<int64_t> coordinates(shape.size());
  for (size_t axis = coordinates.size(); axis-- > 0;) {
    coordinates[axis] = element % shape[axis];
    element /= shape[axis];
  }
  return shapeText(coordinates);
}

/// Of the tensors whose sizes vary, only a binding has a shape that the runtime knows.
std::string positionText(const Model &model, const Check &check, int64_t element) {
  if (!*check.tensor)
    return check.varies ? std::to_string(element) : coordinatesText(element, check.shape);
  Sizes::Shape now = model.shapeOf(*model.find(check.tensor));
  std::span<const int64_t> shape = check.shape;
  return coordinatesText(element, check.varies ? now.axes() : shape) + " of '" + check.tensor + "'";
}

} // namespace

Status describeFault(const Model &model, const Entry &entry, const IndexFault &fault) {
  const Check *check = std::ranges::find_if(
      entry.checks, [&](const Check &candidate) { return candidate.launch == fault.call; });
  std::string place;
  std::string position = std::to_string(fault.element);
  if (check != entry.checks.end()) {
    if (*check->source)
      place += std::string(check->source) + ": ";
    if (*check->module)
      place += std::string("in '") + check->module + "': ";
    if (*check->message)
      return Status::error(BERTH_INVALID_ARGUMENT, "%s%s", place.c_str(), check->message);
    position = positionText(model, *check, fault.element);
  }
  return Status::error(BERTH_INDEX_OUT_OF_RANGE,
                       "%sindex %" PRId64 " at position %s is out of range [%" PRId64 ", %" PRId64
                       ")",
                       place.c_str(), fault.value, position.c_str(), fault.lower, fault.upper);
}

} // namespace berth::runtime
