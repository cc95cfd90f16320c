// Checks that the file gives one set of values to memory that several fields stand for.
#pragma once

#include <list>
#include <span>
#include <vector>

#include "base/crc32.hpp"
#include "load/match.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

class SharingChecks {
 public:
  /// Queues the reading of the assignment's tensor and its twin's, as `dtype`, unless they are
  /// known to agree.
  void add(const Assignment& assignment, DType dtype, Transfer& transfer);
  /// The same for the part of each tensor that lands on the bytes in common.
  void add(const FieldOverlap& overlap, Transfer& transfer);

  /// Once the transfer has run: the fields whose tensors differ from those of the others.
  [[nodiscard]] std::vector<Problem> problems();

 private:
  struct Check {
    Check(const Assignment& second, const Assignment& first) : assignment(second), other(first) {}

    const Assignment& assignment;
    const Assignment& other;
    CrcCollector own;
    CrcCollector twin;
  };

  // A field of a group that is tried out in a copy of its memory.
  struct Trial {
    const FieldOverlap& place;
    Tensor values;
  };

  static void try_out(std::span<Trial> group, std::vector<Problem>& problems);

  std::list<Check> checks_;
  std::vector<Trial> trials_;
};

}  // namespace statedict::detail
