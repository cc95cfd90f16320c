// What several ranks have saved under one name. No rank's value stands in for another's.
#pragma once

#include <span>
#include <string_view>
#include <unordered_map>

#include "formats/detect.hpp"

namespace statedict::detail {

/// Whether the name is that of something that all ranks of one save agree on, such as a step.
bool counts_progress(std::string_view name);

class Replicas {
 public:
  explicit Replicas(OpenContext& context) : context_(context) {}

  /// Stored checksums decide where they can. Otherwise it reads both.
  bool are_equal(const TensorPtr& a, const TensorPtr& b);
  /// The same for tensors and plain values.
  bool are_equal(const Value& a, const Value& b);

  /// `values` has one for each rank, or null where a rank lacks the name. Returns the first if all
  /// are equal, and otherwise a list of them by rank. Throws `ErrorKind::corrupt` if they show that
  /// the files are from different saves.
  const Value* merge(std::string_view name, std::span<const Value* const> values);

  /// Throws that error if the ranks' files differ in a value that `counts_progress`.
  void expect_one_save(std::span<const Value* const> roots);

 private:
  [[nodiscard]] std::size_t hash_of(const Value& plain);

  OpenContext& context_;
  std::unordered_map<const Value*, std::size_t> hashes_;  // Many names may share a large value.
};

}  // namespace statedict::detail
