// Reorder: an order of a dataflow's nodes that holds less memory, and runs nothing twice.

#pragma once

#include "passes/solvers/Dataflow.h"

#include <span>

namespace berth::solvers {

/// First moves each of `updates` up as far as it can go, with the nodes that serve only it and any
/// that make at most `smallBytes`. Then, wherever that does not raise the peak, moves up nodes that
/// free more than they make, and moves down those that make more than they free. No node is spare.
std::vector<int> reorder(const Dataflow &flow, std::span<const int> updates, int64_t smallBytes);

} // namespace berth::solvers
