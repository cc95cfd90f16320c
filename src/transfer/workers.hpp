// The threads of one transfer: each one's worker, the progress of all, and how they are stopped.
#pragma once

#include <atomic>
#include <deque>
#include <exception>
#include <unordered_set>

#include "transfer/transfer.hpp"
#include "transfer/worker.hpp"

namespace statedict::detail {

class Workers {
 public:
  using Run = std::function<void(Worker& worker, std::size_t task)>;
  /// How much of the work a task is.
  using Weigh = std::function<std::uint64_t(std::size_t task)>;

  /// `options` and `held` must outlive it.
  Workers(const TransferOptions& options, const Held& held) : options_(options), held_(held) {}

  /// The tasks weigh `work` in all, which progress shows as `shown`.
  void expect(std::uint64_t work, std::uint64_t shown) {
    work_ = work;
    shown_ = shown;
  }

  /// Throws the first error of a task, or what `progress` threw. Long tasks are then cut short.
  void run(std::size_t tasks, unsigned threads, const Run& run, const Weigh& weigh = {});

  /// Reads what the checksums still need, and checks them. Adds the files read to `sources`.
  void settle(std::unordered_set<const Source*>& sources);

 private:
  struct Stopped {};

  struct Member {
    Worker worker;
    std::uint64_t credit = 0;  // The weight of its task that is not yet counted as done.
  };

  void advance(unsigned thread, std::uint64_t bytes);
  void report() noexcept;

  const TransferOptions& options_;
  const Held& held_;
  std::deque<Member> members_;
  std::uint64_t work_ = 0;
  std::uint64_t shown_ = 0;
  std::atomic<std::uint64_t> done_ = 0;
  std::atomic<bool> is_stopped_ = false;
  std::exception_ptr cancellation_;
};

}  // namespace statedict::detail
