// Where the bytes that were fetched of one remote file lie.
#pragma once

#include <algorithm>
#include <map>
#include <mutex>

#include "io/pile.hpp"

namespace statedict::detail {

class RangeSet {
 public:
  using Range = RemoteSource::Range;

  void add(Range range) {
    if (range.first >= range.second) return;
    auto next = ends_.lower_bound(range.first);
    for (; next != ends_.end() && next->second <= range.second; next = ends_.erase(next))
      range = {std::min(range.first, next->second), std::max(range.second, next->first)};
    ends_.emplace(range.second, range.first);
  }

  [[nodiscard]] std::vector<Range> gaps_in(Range range) const {
    std::vector<Range> gaps;
    for (auto next = ends_.upper_bound(range.first);
         next != ends_.end() && next->second < range.second; ++next) {
      if (next->second > range.first) gaps.emplace_back(range.first, next->second);
      range.first = next->first;
    }
    if (range.first < range.second) gaps.push_back(range);
    return gaps;
  }

 private:
  std::map<std::uint64_t, std::uint64_t> ends_;  // From each range's end to its beginning.
};

/// Bytes that stay for as long as the file is open. Several threads may use it at once.
class KeptBytes {
 public:
  using Range = RemoteSource::Range;

  explicit KeptBytes(std::shared_ptr<Pile> pile) : pile_(std::move(pile)) {}

  void add(std::uint64_t offset, std::span<const std::byte> bytes);
  [[nodiscard]] std::vector<Range> gaps_in(Range range) const;
  /// The range has no gaps.
  void read(std::uint64_t offset, std::span<std::byte> out) const;

 private:
  std::shared_ptr<Pile> pile_;
  mutable std::mutex mutex_;
  RangeSet present_;
  std::map<std::uint64_t, Pile::Run> runs_;  // By offset. No two overlap.
};

/// Ranges that lie in memory from their first read until all of their bytes have been read.
/// Several threads may use it at once.
class PassingBytes {
 public:
  using Range = RemoteSource::Range;
  using Download = std::function<void(Range range, std::byte* out)>;

  /// False for a range that has been here before.
  bool expect(Range range);
  void forget(Range range);

  /// Reads as much of `out` as one expected range has from its start. Returns how many bytes that
  /// is, and if none, sets `until` to where the next range begins.
  std::size_t read(std::uint64_t offset, std::span<std::byte> out, std::size_t most_at_once,
                   const Download& download, std::uint64_t& until);

 private:
  struct Piece {
    Range range;
    std::uint64_t unread;
    std::mutex mutex = {};
    Memory bytes = {};
  };

  std::mutex mutex_;
  RangeSet passed_;
  std::map<std::uint64_t, std::shared_ptr<Piece>> pieces_;  // By their ends.
  std::vector<std::uint64_t> begun_;                        // Those ends, the oldest first.
};

}  // namespace statedict::detail
