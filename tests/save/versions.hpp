// Checkpoints whose values tell which save they came from.
#pragma once

#include <set>

#include "support/files.hpp"
#include "support/tensors.hpp"

namespace statedict::test {

// Every value of version `n` lies between 100 n and 100 n + 99.
inline Dict version(float n) {
  return {{"a", iota({4}, 100 * n)}, {"b", iota({4}, 100 * n + 4)}, {"c", iota({4}, 100 * n + 8)}};
}

// The version that is there, or -1 for a mixture.
inline int version_at(const std::filesystem::path& path) {
  const Checkpoint file = open(path);
  std::vector<float> values;
  for (const Entry& entry : file.entries()) {
    for (const float value : floats(entry.read())) values.push_back(value);
  }
  return values == floats(iota({12}, values.at(0))) ? static_cast<int>(values[0]) / 100 : -1;
}

inline std::set<std::string> names_in(const TempFolder& folder) {
  std::set<std::string> names;
  for (const std::filesystem::directory_entry& file :
       std::filesystem::directory_iterator(folder.path())) {
    names.insert(file.path().filename().string());
  }
  return names;
}

}  // namespace statedict::test
