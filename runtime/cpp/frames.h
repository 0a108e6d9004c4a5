// What both examples share: raw files in, and boxes out.
#pragma once

#include <cstdint>
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <stdexcept>
#include <string>
#include <vector>

// A file's bytes, of which there must be `size`.
inline std::vector<uint8_t> read_bytes(const std::string& path, size_t size) {
  if (const auto found = std::filesystem::file_size(path); found != size) {
    throw std::runtime_error(path + " has " + std::to_string(found) + " bytes, and the model takes " +
                             std::to_string(size) + ". Give a raw frame of the exported size.");
  }
  std::vector<uint8_t> bytes(size);
  if (!std::ifstream(path, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), size)) {
    throw std::runtime_error(path + " cannot be read.");
  }
  return bytes;
}

// One line for each box: class, score, left, top, right, bottom. Unused rows have the class -1.
inline void print_boxes(const float* boxes, const float* scores, const int32_t* classes, size_t rows) {
  for (size_t row = 0; row < rows && classes[row] >= 0; ++row) {
    const float* box = boxes + 4 * row;
    std::printf("%d %.4f %.1f %.1f %.1f %.1f\n", classes[row], scores[row], box[0], box[1], box[2], box[3]);
  }
}
