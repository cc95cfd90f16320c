// Reads what `llama-imatrix` has measured: the mean square of each input of each matrix.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "ops/block_types.hpp"

namespace statedict::detail {

class ImportanceMatrix {
 public:
  /// Of a GGUF file, or of one in the tool's first format.
  explicit ImportanceMatrix(const std::filesystem::path& path);

  /// Null for a tensor that it lacks. Throws `ErrorKind::mismatch` if it is another model's.
  [[nodiscard]] Importance of(std::string_view name, const LazyTensor& tensor) const;

 private:
  void read_tensors(const std::filesystem::path& path);
  void read_first_format(std::string_view bytes);

  std::map<std::string, std::vector<float>, std::less<>> sums_;
};

}  // namespace statedict::detail
