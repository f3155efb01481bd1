// Stands in for NVIDIA's header of this name: the part of cuDNN that Berth uses.
// Names, signatures and numbers are those of cuDNN 9.

#pragma once

#include <cuda_runtime.h>

// NOLINTBEGIN: NVIDIA chose these names.

enum cudnnStatus_t {
  CUDNN_STATUS_SUCCESS = 0,
  CUDNN_STATUS_NOT_INITIALIZED = 1001,
  CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED = 4004,
};

using cudnnHandle_t = struct cudnnContext *;

size_t cudnnGetVersion();
const char *cudnnGetErrorString(cudnnStatus_t status);
cudnnStatus_t cudnnCreate(cudnnHandle_t *handle);
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle);
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream);

// NOLINTEND
