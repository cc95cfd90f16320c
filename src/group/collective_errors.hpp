// Makes an error on one rank an error on all. The rule that rules out a hang: nothing that can fail
// on one rank alone stands between `agree` and the exchange that follows it. A rank that fails thus
// always finds the others in `agree`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "statedict/detail/group.hpp"
#include "statedict/error.hpp"

namespace statedict::detail {

/// The group of a process that works alone.
std::shared_ptr<Group> lone_group();

class CollectiveErrors {
 public:
  explicit CollectiveErrors(Group& group) : group_(group), votes_(group.size()) {}

  [[nodiscard]] Group& group() const { return group_; }

  /// Runs `work`, and returns only if it returns on every rank.
  void run(const std::function<void()>& work);

  /// Within `run`: throws if another rank has failed. Returns whether all gave the same `value`.
  bool agree(std::uint64_t value = 0);
  /// Like `agree`, and returns the `value` of `root`.
  std::uint64_t value_of(int root, std::uint64_t value);
  /// Like `agree`, and returns every rank's numbers in turn. Each rank gives equally many.
  std::vector<std::uint64_t> gather(const std::vector<std::uint64_t>& own);

 private:
  struct Vote {
    std::uint64_t value;   // After a failure, the length of its message.
    std::int64_t failure;  // An `ErrorKind`, or -1.
  };

  // Returns the error of the first rank that has one.
  std::optional<Error> vote(const Error* own, std::uint64_t value);

  Group& group_;
  std::vector<Vote> votes_;
  bool ended_ = false;  // All ranks know of a failure, and exchange nothing more.
};

}  // namespace statedict::detail
