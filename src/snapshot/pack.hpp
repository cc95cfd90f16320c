// Lays a checkpoint's tensors out in one run of bytes, each row-major and tied ones once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "tensor/tie_table.hpp"

namespace statedict::detail {

class Packing {
 public:
  struct Part {
    std::string_view name;
    TensorPtr tensor;
    std::uint64_t offset;  ///< A multiple of a cache line.
  };

  /// What is packed of a quantized tensor.
  enum class Form { values, blocks };

  /// Throws for a tensor that is unreadable or past the expansion limit.
  explicit Packing(Checkpoint source, Form form = Form::values);

  /// Returns the tensor's offset, after adding it unless one that it is tied to is there.
  std::uint64_t add(std::string_view name, const TensorPtr& tensor);

  [[nodiscard]] const Checkpoint& source() const { return source_; }
  /// By rising offset.
  [[nodiscard]] const std::vector<Part>& parts() const { return parts_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  /// The place in `parts` of one of the source's tensors. Throws for one that has no name.
  [[nodiscard]] std::size_t index_of(const LazyTensor& tensor) const;

  /// Writes the tensors to `block`, which has `bytes()` and is aligned for any dtype.
  void copy_to(std::byte* block) const;

 private:
  Checkpoint source_;
  Form form_;
  std::vector<Part> parts_;
  TieTable<std::size_t> indices_;
  ReadBudget budget_;
  std::uint64_t bytes_ = 0;
};

/// Gives that many bytes, aligned for any dtype.
using Allocator = std::function<std::shared_ptr<std::byte>(std::size_t bytes)>;

/// A deep copy that keeps its block alive and nothing of `source`. Messages call it `name`.
Checkpoint pack(const Checkpoint& source, std::string name, const Allocator& allocator);

}  // namespace statedict::detail
