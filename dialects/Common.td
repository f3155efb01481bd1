// Definitions that both dialects use.

#ifndef BERTH_COMMON
#define BERTH_COMMON

include "dialects/bounded/Bounded.td"
include "mlir/IR/OpBase.td"

// I64Attr, with a signed accessor.
def Berth_Int : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer"> {
  let convertFromStorage = "$_self.getInt()";
}

#endif
