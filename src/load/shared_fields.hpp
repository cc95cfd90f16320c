// Checks that the file gives one set of values to memory that several fields stand for.
#pragma once

#include <list>

#include "base/crc32.hpp"
#include "load/match.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

class TwinChecks {
 public:
  /// Queues the reading of the assignment's tensor and its twin's, as `dtype`, unless they are
  /// known to agree.
  void add(const Assignment& assignment, DType dtype, Transfer& transfer);

  /// Once the transfer has run: the fields whose tensors differ from their twins'.
  [[nodiscard]] std::vector<Problem> problems();

 private:
  struct Check {
    explicit Check(const Assignment& second) : assignment(second) {}

    const Assignment& assignment;
    CrcCollector own;
    CrcCollector twin;
  };

  std::list<Check> checks_;
};

}  // namespace statedict::detail
