// Runs the file from `dmcep export --standalone` on one raw frame, with ONNX Runtime.
#include <onnxruntime_cxx_api.h>

#include "frames.h"

int main(int argc, char** argv) try {
  if (argc < 3) throw std::runtime_error("Usage: detect MODEL.onnx IMAGE.raw [DEPTH.raw]");
  Ort::Env env(ORT_LOGGING_LEVEL_ERROR);
  env.DisableTelemetryEvents();
  Ort::Session session(env, argv[1], Ort::SessionOptions());
  const size_t streams = session.GetInputCount();
  if (static_cast<size_t>(argc) != 2 + streams) {
    throw std::runtime_error(streams == 1 ? "This model takes no depth." : "This model takes an image and its depth.");
  }

  // The tensors point at the camera's bytes, and copy nothing.
  const auto cpu = Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault);
  std::vector<std::vector<uint8_t>> frames(streams);
  std::vector<Ort::Value> inputs;
  for (size_t i = 0; i < streams; ++i) {
    const auto shape = session.GetInputTypeInfo(i).GetTensorTypeAndShapeInfo().GetShape();
    frames[i] = read_bytes(argv[2 + i], shape.at(1) * shape.at(2) * shape.at(3));
    inputs.push_back(Ort::Value::CreateTensor(cpu, frames[i].data(), frames[i].size(), shape.data(), shape.size()));
  }

  const char* input_names[] = {"image", "depth"};
  const char* output_names[] = {"boxes", "scores", "classes"};
  const auto found = session.Run(Ort::RunOptions(), input_names, inputs.data(), streams, output_names, 3);
  print_boxes(found[0].GetTensorData<float>(), found[1].GetTensorData<float>(), found[2].GetTensorData<int32_t>(),
              found[1].GetTensorTypeAndShapeInfo().GetElementCount());
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 2;
}
