#include "compiler/report/Provenance.h"

#include "dialects/Origin.h"

MLIR_DEFINE_EXPLICIT_TYPE_ID(const berth::report::Provenance *)

using namespace mlir;

namespace berth::report {

Location withProvenance(Location location, const Provenance &provenance) {
  if (auto earlier = dyn_cast<OpaqueLoc>(location))
    location = earlier.getFallbackLocation();
  return OpaqueLoc::get(&provenance, location);
}

const Provenance *provenanceOf(Location location) {
  if (auto fused = dyn_cast<FusedLoc>(location); fused && !fused.getLocations().empty())
    return provenanceOf(fused.getLocations().front());
  return OpaqueLoc::getUnderlyingLocationOrNull<const Provenance *>(location);
}

const Provenance *provenanceOf(Value value) { return provenanceOf(locationOf(value)); }

std::string titleOf(const Provenance &provenance) {
  if (provenance.parameter)
    return (provenance.isGradient() ? "gradient of " : "update of ") + provenance.parameter.str();
  if (!provenance.site)
    return "";
  const Site &site = *provenance.site;
  std::string op = site.name.empty() ? site.op.str() : site.op.str() + " " + site.name;
  if (provenance.part == Part::Backward)
    return "backward of " + op;
  return provenance.part == Part::Derivative ? "derivative of " + op : op;
}

} // namespace berth::report
