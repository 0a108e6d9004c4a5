// NOT RUN: this file has never been compiled or run. It is written for TensorRT 10.3 and later.
//
// Runs the file from `dmcep export --standalone` on one raw frame. Build its engine first:
//   trtexec --onnx=model.onnx --stronglyTyped --saveEngine=model.plan
#include <NvInfer.h>
#include <cuda_runtime_api.h>

#include <algorithm>
#include <map>
#include <memory>

#include "frames.h"

struct Logger : nvinfer1::ILogger {
  void log(Severity severity, const char* message) noexcept override {
    if (severity <= Severity::kWARNING) std::fprintf(stderr, "TensorRT: %s\n", message);
  }
};

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

template <typename T>
std::unique_ptr<T> owned(T* made, const char* failure) {
  if (!made) throw std::runtime_error(failure);
  return std::unique_ptr<T>(made);
}

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("Usage: detect_tensorrt MODEL.plan IMAGE.raw [DEPTH.raw]");
  Logger logger;
  const auto plan = read_bytes(argv[1], std::filesystem::file_size(argv[1]));
  const auto runtime = owned(nvinfer1::createInferRuntime(logger), "TensorRT does not start.");
  const auto engine = owned(runtime->deserializeCudaEngine(plan.data(), plan.size()), "Build the plan on this machine.");
  const auto context = owned(engine->createExecutionContext(), "The GPU is short of memory.");
  if (argc - 2 != engine->getNbIOTensors() - 3) throw std::runtime_error("Give one file for each of the model's inputs.");

  // Mapped memory, which a Jetson's CPU and GPU share. A camera's SDK can write straight into it.
  std::map<std::string, void*> host;
  for (int i = 0; i < engine->getNbIOTensors(); ++i) {
    const std::string name = engine->getIOTensorName(i);
    const bool input = engine->getTensorIOMode(name.c_str()) == nvinfer1::TensorIOMode::kINPUT;
    const auto shape = engine->getTensorShape(name.c_str());
    size_t size = input ? 1 : 4;
    for (int axis = 0; axis < shape.nbDims; ++axis) size *= shape.d[axis];
    void* device;
    check(cudaHostAlloc(&host[name], size, cudaHostAllocMapped));
    check(cudaHostGetDevicePointer(&device, host[name], 0));
    context->setTensorAddress(engine->getIOTensorName(i), device);
    if (input) std::copy_n(read_bytes(argv[name == "image" ? 2 : 3], size).data(), size, static_cast<uint8_t*>(host[name]));
  }

  cudaStream_t stream;
  check(cudaStreamCreate(&stream));
  if (!context->enqueueV3(stream)) throw std::runtime_error("TensorRT failed to run the engine.");
  check(cudaStreamSynchronize(stream));
  print_boxes(static_cast<float*>(host["boxes"]), static_cast<float*>(host["scores"]),
              static_cast<int32_t*>(host["classes"]), engine->getTensorShape("scores").d[1]);
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
