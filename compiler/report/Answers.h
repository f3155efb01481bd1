// Prints what several plans of one model say together.

#pragma once

#include "compiler/report/MemoryReport.h"

namespace berth::report {

/// What `changed` saves, when it trains other parameters than `written` does.
void printComparison(const MemoryReport &written, const MemoryReport &changed,
                     llvm::raw_ostream &out);

/// `curve` goes from the fastest plan to the smallest.
void printCurve(llvm::ArrayRef<MemoryReport> curve, llvm::raw_ostream &out);

/// A chart of the bytes that are live in the arena during one call of `entry`.
void printTimeline(plan::EntryOp entry, llvm::raw_ostream &out);

} // namespace berth::report
