// A device with cuDNN, for the programs that may use it.

#include "runtime/cuda/CudnnCall.h"
#include "runtime/cuda/Errors.h"

namespace berth::cuda {

runtime::Status createDeviceWithCudnn(const runtime::DeviceOptions &options,
                                      std::unique_ptr<runtime::Device> &outDevice) {
  std::unique_ptr<runtime::Device> device;
  BERTH_TRY(createDevice(options, device));
  BERTH_TRY(withFreeMemory(openCudnn(static_cast<Device &>(*device).cudnn)));
  outDevice = std::move(device);
  return {};
}

const runtime::Backend backendWithCudnn = {createDeviceWithCudnn};

} // namespace berth::cuda
