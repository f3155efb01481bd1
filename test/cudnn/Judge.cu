// Asks the real cuDNN, through its real frontend, about the graphs that Recorder.cpp wrote. That
// takes no GPU, only a description of one. cuDNN compiles the kernels that it would run.
//
//   judge GRAPHS CAPABILITY DEVICE_JSON
//
// A line for each graph gives its kind, its first tensor's sizes and its workspace; then what the
// engine takes that fits, and the one that cuDNN prefers. Either is -1 if there is none.

#ifdef __NVCC__ // The simulator's frontend knows no devices.

#include "runtime/cuda/CudnnFrontend.h"

#include <fstream>
#include <iostream>

using namespace berth::cuda;

static int64_t workspaceOf(const CudnnGraph &wanted, int capability, const std::string &json) {
  auto device = std::make_shared<frontend::DeviceProperties>();
  FrontendGraph built(wanted);
  frontend::error_t status = device->deserialize({json.begin(), json.end()});
  built.graph.set_device_properties(device).set_sm_version(capability);
  if (status.is_good())
    status = built.build();
  if (status.is_bad())
    std::cerr << status.get_message() << "\n";
  return status.is_good() && built.fits() ? built.graph.get_workspace_size() : -1;
}

int main(int, char **argv) {
  std::ifstream file(argv[1], std::ios::binary);
  for (CudnnGraph graph = {}; file.read(reinterpret_cast<char *>(&graph), sizeof graph);) {
    bool attends = graph.kind <= CudnnGraph::Kind::AttentionBackward;
    std::cout << static_cast<int>(graph.kind) << " ";
    for (int64_t size : graph.tensors[attends ? CudnnGraph::Query : CudnnGraph::Image].sizes)
      std::cout << size << ",";
    int64_t taken = workspaceOf(graph, std::stoi(argv[2]), argv[3]);
    std::cout << " " << graph.workspaceBytes << " " << taken << " ";
    graph.workspaceBytes = size_t{1} << 40;
    std::cout << (attends ? taken : workspaceOf(graph, std::stoi(argv[2]), argv[3])) << std::endl;
  }
}

#endif
