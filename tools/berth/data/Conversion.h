// Reads the numbers of a data file in the type that an input has.
//
// A float is rounded to the nearest. All else must keep its value, and a finite float stay finite.

#pragma once

#include "runtime/files/Safetensors.h"

#include "llvm/Support/Error.h"

namespace berth::driver::data {

struct Conversion {
  const runtime::SafetensorsReader &file;
  llvm::StringRef name;
  const runtime::StoredTensor &stored;
  berth_dtype dtype;

  /// Whether the file's type is one of numbers.
  static bool knows(llvm::StringRef storedType);

  /// Reads every element, unless the two types rule out a failure.
  llvm::Error check() const;
  /// After `check`. `first` and `count` are in elements.
  llvm::Error read(size_t first, size_t count, void *outData) const;
};

bool isFloat(berth_dtype dtype);
/// One element of a model's tensor.
long double numberAt(const void *element, berth_dtype dtype);
void storeNumber(long double number, berth_dtype dtype, void *outElement);

} // namespace berth::driver::data
