// The work of a transfer, cut into tasks that threads share out.
#pragma once

#include <functional>
#include <list>
#include <variant>

#include "base/long_list.hpp"
#include "transfer/transfer.hpp"
#include "transfer/worker.hpp"

namespace statedict::detail {

/// Does the steps [begin, end) of a job.
using Work = std::function<void(Worker& worker, std::int64_t begin, std::int64_t end)>;

/// Told matching runs of the tensors of a stream. The second is empty if there is only one.
using Consumer = std::function<void(const Chunk& a, const Chunk& b)>;

struct StreamedTensor {
  TensorPtr tensor;
  DType dtype;
};

struct Task {
  /// All of the runs of `end` jobs, from this one on. They are too short to be a task each.
  struct WholeRuns {};
  /// A part of the job's own run of elements, whole runs, a scan of a storage, or other work.
  /// Nearly every task is one of the first three, which allocate nothing.
  using Action = std::variant<std::monostate, WholeRuns, const Storage*, const Work*>;

  Transfer::Job job;
  Action action;
  std::int64_t begin;
  std::int64_t end;
  std::uint64_t bytes;
};

/// Tasks that may run in any order.
class TaskList {
 public:
  /// The job that the next tasks are for. One that is `sequential` is not shared out.
  void start_job(Transfer::Job job, bool sequential = false) {
    job_ = job;
    sequential_ = sequential;
  }

  /// From now on tasks are small, so that a tensor of a few staging buffers is shared out too.
  void use_device() { uses_device_ = true; }

  /// Adds `steps` steps of `bytes` each, in tasks of a multiple of `unit` steps.
  void add(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Task::Action action);
  /// Adds the job's own run of `count` elements of `size` bytes.
  void add_run(std::int64_t count, std::int64_t size);
  void add_work(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Work work);

  void add_move(Move move);

  /// Calls `chunk` for each run of `count` elements that fits a scratch buffer as `dtype`.
  void add_chunks(std::int64_t count, DType dtype, Work chunk);

  /// Hands one or two tensors of equally many elements to `consume`. With `by_tiles`, they have one
  /// shape too.
  void add_stream(std::vector<StreamedTensor> tensors, bool by_tiles, Consumer consume);

  /// The tasks, where each of the whole runs counts as one.
  [[nodiscard]] std::size_t parts() const { return tasks_.size() + joined_; }
  [[nodiscard]] std::span<const Task> tasks() const { return tasks_; }
  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }
  [[nodiscard]] bool uses_device() const { return uses_device_; }

  /// Streaming promises bounded memory, and each thread holds buffers of its own.
  void limit_threads();
  [[nodiscard]] unsigned most_threads() const { return most_threads_; }

 private:
  void add_tiles(std::vector<StreamedTensor> tensors, DType widest, Consumer consume);

  LongList<Task> tasks_;
  std::list<Work> work_;
  std::uint64_t bytes_ = 0;
  std::size_t joined_ = 0;
  Transfer::Job job_ = 0;
  bool sequential_ = false;
  bool uses_device_ = false;
  unsigned most_threads_ = ~0U;
};

/// Small enough to share the work out evenly, and a multiple of a huge page.
inline constexpr std::int64_t kTaskBytes = std::int64_t{8} << 20;

}  // namespace statedict::detail
