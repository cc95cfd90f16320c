// What `inspect` reports, before it is laid out as a tree or as JSON.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "statistics.hpp"
#include "transfer/transfer.hpp"
#include "tree/names.hpp"

namespace statedict::cli {

/// A tensor, or another value that has no named children.
struct Item {
  std::string name;
  const detail::Value* value;
  detail::TensorPtr tensor = {};            ///< Null for other values.
  std::optional<std::size_t> tied_to = {};  ///< The first item that is the same tensor.
};

/// A tied tensor counts among `tensors`, but adds no elements or bytes. Sums saturate.
struct Totals {
  std::uint64_t tensors = 0;
  std::uint64_t elements = 0;
  std::uint64_t bytes = 0;

  Totals& operator+=(const Totals& other);
};

/// Its block type if it is quantized, and else its dtype.
std::string_view type_text(const detail::LazyTensor& tensor);

Totals totals_of(const Item& item);

class Inventory {
 public:
  /// Lists the values, and reads no tensor.
  explicit Inventory(Checkpoint source);

  /// These read every tensor, and so throw for an unreadable one.
  void compute_checksums(const detail::TransferOptions& options);
  void compute_statistics(const detail::TransferOptions& options);

  /// Of the tensor `items[index]`, if computed. Packed and untyped bits have no statistics.
  [[nodiscard]] std::optional<std::string> checksum(std::size_t index) const;
  [[nodiscard]] const Statistics* statistics(std::size_t index) const;

  /// Finds the model's config and files. What cannot be read becomes a note, since the tensors can
  /// be listed all the same.
  void find_model();

  [[nodiscard]] const detail::Tree& tree() const;

  Checkpoint checkpoint;
  Checkpoint config;
  std::vector<std::string> files;
  std::vector<std::string> notes;
  std::vector<Item> items;
  std::vector<detail::Branch> branches;
  Totals totals;
  std::map<DType, Totals> totals_by_dtype;
  std::map<std::string_view, Totals> totals_by_blocks;  ///< These count under no dtype.
  std::uint64_t tied = 0;
  std::uint64_t unreadable = 0;

 private:
  [[nodiscard]] std::size_t original(std::size_t index) const {
    return items[index].tied_to.value_or(index);
  }

  std::vector<std::uint32_t> checksums_;
  std::vector<Statistics> statistics_;
};

}  // namespace statedict::cli
