// Jobs that run while some values are held for them; see holds.hpp.
#pragma once

#include <deque>
#include <unordered_set>

#include "io/spool.hpp"
#include "transfer/holds.hpp"
#include "transfer/tasks.hpp"

namespace statedict::detail {

class Batch {
 public:
  Batch() = default;
  Batch(const Batch&) = delete;
  Batch& operator=(const Batch&) = delete;
  ~Batch() = default;

  /// Whether it can hold these too, and stay small. Any batch has room for what it holds already.
  [[nodiscard]] bool has_room_for(std::span<const Hold> holds) const;

  /// Adds the tasks that produce what `finder` found, on behalf of `job`.
  void hold(const HoldFinder& finder, Transfer::Job job);

  /// The tasks of the jobs themselves.
  TaskList& jobs() { return jobs_; }

  /// Of the tasks that produce what is held.
  [[nodiscard]] std::uint64_t bytes_held() const { return bytes_; }

  /// Gives `run` each list of tasks in turn, with `held` filled as far as that list needs.
  void run(Held& held, const std::function<void(const TaskList&)>& run);

 private:
  struct Place {
    Hold hold;
    std::uint64_t offset;  // In the spool,
    Memory whole = {};     // unless it is computed whole.
  };

  void add_tasks(Place& place, TaskList& tasks);
  void publish(Place& place, Held& held) const;

  std::deque<Place> places_;
  std::unordered_set<const void*> keys_;
  std::deque<TaskList> levels_;
  TaskList jobs_;
  std::uint64_t bytes_ = 0;
  std::uint64_t spool_bytes_ = 0;
  std::optional<Spool> spool_;  // One for all, so that many holds cost one descriptor.
};

}  // namespace statedict::detail
