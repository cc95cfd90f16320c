// Finds the scale, and perhaps the offset, with which small integers come nearest to a run of
// weights. Each run has a lane of its own, so no sum crosses a vector.
#pragma once

#include <array>
#include <cstdint>

namespace statedict::detail {

inline constexpr int kRunsAtOnce = 16;
inline constexpr int kLongestRun = 32;

/// One number for each run.
using PerRun = std::array<float, kRunsAtOnce>;

/// A code `q` in [lowest, highest] stands for `scale * q + offset`.
struct CodeRange {
  int length;  ///< Of a run.
  int lowest;
  int highest;
  bool has_offset;  ///< Then `lowest` is 0, and no offset is positive.
};

struct RunLevels {
  PerRun scale;
  PerRun offset;
};

/// The `i`th value of each run lies at `[i]`.
struct Runs {
  CodeRange range;
  PerRun size;  ///< The largest magnitude. The values are divided by it, so that no sum underflows.
  std::array<PerRun, kLongestRun> values;
  std::array<PerRun, kLongestRun> weights;  ///< What each value's squared error counts for.
};

/// Reads `kRunsAtOnce` runs that follow each other, and gives their best levels. `importance` is
/// null, or has a number in (0, 1] for each value.
RunLevels fit_runs(Runs& runs, const float* values, const float* importance);

/// The weighted squared error of each run at these levels.
PerRun errors_of(const Runs& runs, const RunLevels& levels);

/// The nearest codes, less `lowest`, in the order of the values.
void codes_of(const Runs& runs, const RunLevels& levels, std::uint8_t* codes);

}  // namespace statedict::detail
