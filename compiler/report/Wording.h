// The phrases that reports and explanations share.

#pragma once

#include "dialects/Names.h"
#include "dialects/Origin.h"

#include "mlir/IR/Types.h"

namespace berth::report {

/// JSON holds only valid UTF-8, and a name may be any bytes.
std::string unicode(const std::string &text);

/// "f32[8, 64]"
std::string typeText(mlir::Type type);

/// "model.py:41"
std::string lineText(const Origin &origin);

/// "h.0.attn (model.py:41)"
std::string placeText(const Origin &origin);

/// "gelu in h.0.mlp (model.py:41)", or "gelu at model.py:41"
std::string titleAndPlace(const std::string &title, const Origin &origin);

/// "1.5 GFLOP"
std::string flopsText(int64_t flops);

/// "1 launch", "2 launches"
std::string countText(int64_t count, llvm::StringRef one, llvm::StringRef many);

/// Breaks `text` at spaces. The first line is indented by `indent`, and later ones by two more.
void printWrapped(llvm::StringRef text, size_t indent, llvm::raw_ostream &out);

} // namespace berth::report
