// Takes the place of runtime/cuda/CudnnLibrary.cpp, and appends each graph that the routines ask
// about to the file that BERTH_CUDNN_GRAPHS names. Nothing is computed.

#include "runtime/cuda/Cudnn.h"

#include <cstdlib>
#include <fstream>
#include <set>

namespace berth::cuda {
namespace {

class Recorder final : public Cudnn {
public:
  bool accepts(const CudnnGraph &graph) override {
    if (seen.insert(graph).second)
      file.write(reinterpret_cast<const char *>(&graph), sizeof graph).flush();
    return true;
  }
  bool knows(const CudnnGraph &graph) const override { return seen.contains(graph); }
  bool execute(const CudnnGraph &, const CudnnGraph::Addresses &, void *, void *) override {
    return true;
  }

private:
  std::ofstream file{std::getenv("BERTH_CUDNN_GRAPHS"), std::ios::app | std::ios::binary};
  std::set<CudnnGraph> seen;
};

} // namespace

runtime::Status openCudnn(std::unique_ptr<Cudnn> &outLibrary) {
  outLibrary = std::make_unique<Recorder>();
  return {};
}

} // namespace berth::cuda
