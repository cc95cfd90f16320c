// Summary statistics of a tensor that arrives in chunks.
#pragma once

#include <cmath>
#include <cstdint>
#include <mutex>
#include <utility>
#include <vector>

#include "transfer/transfer.hpp"

namespace statedict::cli {

/// Of the finite values, but for the two counts of the others. Complex numbers count by magnitude.
struct Statistics {
  std::uint64_t finite = 0;
  std::uint64_t nans = 0;
  std::uint64_t infinities = 0;
  double min = HUGE_VAL;
  double max = -HUGE_VAL;
  long double mean = 0;
  long double squares = 0;  ///< Summed squared deviations, which may be past a double's range.

  /// The sample standard deviation, as PyTorch's `std`. It needs two finite values.
  [[nodiscard]] double deviation() const;
};

/// The type in which a `StatisticsCollector` takes a tensor of `dtype`.
DType statistics_type(DType dtype);

/// Takes chunks in any order and from any thread, and gives the same result whatever the order.
class StatisticsCollector {
 public:
  /// `dtype` is a `statistics_type`.
  void add(const detail::Chunk& chunk, DType dtype);
  [[nodiscard]] Statistics value();

 private:
  std::mutex mutex_;
  std::vector<std::pair<std::int64_t, Statistics>> parts_;
};

}  // namespace statedict::cli
