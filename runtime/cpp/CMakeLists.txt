cmake_minimum_required(VERSION 3.18)
project(dmcep_detect CXX)
set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

option(WITH_ONNXRUNTIME "Build detect, on ONNX Runtime" ON)
option(WITH_TENSORRT "Build detect_tensorrt, which has never been compiled or run" OFF)

if(WITH_ONNXRUNTIME)
  find_package(onnxruntime REQUIRED)
  # conda-forge keeps the headers in a subfolder that its CMake package does not name.
  get_target_property(ORT_INCLUDE onnxruntime::onnxruntime INTERFACE_INCLUDE_DIRECTORIES)
  add_executable(detect detect.cpp)
  target_include_directories(detect SYSTEM PRIVATE ${ORT_INCLUDE}/core/session)
  # Its library needs the libstdc++ beside it, which may be newer than the system's.
  target_link_directories(detect PRIVATE ${ORT_INCLUDE}/../../lib)
  target_link_libraries(detect PRIVATE onnxruntime::onnxruntime)
endif()

if(WITH_TENSORRT)
  find_package(CUDAToolkit REQUIRED)
  find_path(TENSORRT_INCLUDE NvInfer.h REQUIRED)
  find_library(TENSORRT_LIBRARY nvinfer REQUIRED)
  add_executable(detect_tensorrt detect_tensorrt.cpp)
  target_include_directories(detect_tensorrt SYSTEM PRIVATE ${TENSORRT_INCLUDE})
  target_link_libraries(detect_tensorrt PRIVATE ${TENSORRT_LIBRARY} CUDA::cudart)
endif()
