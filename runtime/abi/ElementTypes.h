// The element types, and what each layer calls them. The compiler reads this table too.

#pragma once

#include "runtime/berth.h"

#include <cstddef>
#include <string_view>

namespace berth::runtime {

struct ElementType {
  berth_dtype dtype;
  size_t bytes;
  const char *inFiles; ///< As safetensors spells it, and the C API after "BERTH_".
  const char *inIr;
  const char *inCpp;
};

/// In the order of `berth_dtype`.
inline constexpr ElementType elementTypes[] = {
    {BERTH_F32, 4, "F32", "f32", "float"},
    {BERTH_F64, 8, "F64", "f64", "double"},
    {BERTH_I64, 8, "I64", "i64", "int64_t"},
    {BERTH_I32, 4, "I32", "i32", "int32_t"},
    {BERTH_I8, 1, "I8", "i8", "int8_t"},
    {BERTH_BOOL, 1, "BOOL", "i1", "bool"},
    {BERTH_BF16, 2, "BF16", "bf16", "berth::Bf16"},
    {BERTH_F16, 2, "F16", "f16", "berth::F16"},
    {BERTH_U8, 1, "U8", "ui8", "uint8_t"},
};

inline size_t elementBytes(berth_dtype dtype) { return elementTypes[dtype].bytes; }
inline const char *dtypeName(berth_dtype dtype) { return elementTypes[dtype].inFiles; }

/// Null if no type has that spelling.
inline const ElementType *findElementType(const char *ElementType::*spelling,
                                          std::string_view name) {
  for (const ElementType &type : elementTypes)
    if (type.*spelling == name)
      return &type;
  return nullptr;
}

} // namespace berth::runtime
