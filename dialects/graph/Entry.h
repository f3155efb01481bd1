// The attributes that make a function an entry of a model.

#pragma once

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace berth::graph {

inline constexpr int64_t formatVersion = 1;
inline constexpr int64_t maxOps = 1'000'000;

inline constexpr llvm::StringLiteral versionAttribute = "graph.version";
inline constexpr llvm::StringLiteral entryAttribute = "graph.entry";
inline constexpr llvm::StringLiteral variantAttribute = "graph.variant_of";
inline constexpr llvm::StringLiteral nameAttribute = "graph.name";
inline constexpr llvm::StringLiteral exactAttribute = "graph.exact";
inline constexpr llvm::StringLiteral wrtAttribute = "graph.wrt";

/// Only the compiler makes an `Update`.
enum class EntryKind : uint8_t { Train, Evaluate, Split, Update };

std::optional<EntryKind> parseEntryKind(llvm::StringRef text);
EntryKind entryKind(mlir::func::FuncOp entry);

/// The name of the entry that this is a variant of, or else its own.
llvm::StringRef originalName(mlir::func::FuncOp entry);

std::string inputName(mlir::func::FuncOp entry, unsigned argument);
std::string outputName(mlir::func::FuncOp entry, unsigned result);

} // namespace berth::graph
