#include "transfer/parallel.hpp"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

namespace statedict::detail {
namespace {

class Schedule {
 public:
  Schedule(std::size_t tasks, unsigned threads) : stretches_(threads) {
    for (std::size_t i = 0; i < threads; ++i) {
      stretches_[i].next = tasks * i / threads;
      stretches_[i].end = tasks * (i + 1) / threads;
    }
  }

  // A thread that has run out takes the far half of another's stretch.
  std::optional<std::size_t> take(unsigned thread) {
    Stretch& own = stretches_[thread];
    {
      const std::lock_guard lock(own.mutex);
      if (own.next < own.end) return own.next++;
    }
    for (std::size_t step = 1; step < stretches_.size(); ++step) {
      Stretch& other = stretches_[(thread + step) % stretches_.size()];
      const std::scoped_lock lock(own.mutex, other.mutex);
      if (other.next == other.end) continue;
      own.end = other.end;
      own.next = other.end = other.next + (other.end - other.next) / 2;
      return own.next++;
    }
    return std::nullopt;
  }

 private:
  struct alignas(64) Stretch {
    std::mutex mutex;
    std::size_t next = 0;
    std::size_t end = 0;
  };
  std::vector<Stretch> stretches_;
};

}  // namespace

void run_parallel(std::size_t tasks, unsigned threads,
                  const std::function<void(unsigned thread, std::size_t task)>& run,
                  const std::function<void()>& while_waiting) {
  if (threads <= 1 || tasks <= 1) {
    for (std::size_t task = 0; task < tasks; ++task) run(0, task);
    return;
  }
  Schedule schedule(tasks, threads);
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  const auto work = [&](unsigned thread) {
    try {
      while (!failed.load(std::memory_order_relaxed)) {
        const std::optional<std::size_t> task = schedule.take(thread);
        if (!task) return;
        run(thread, *task);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  };
  std::mutex mutex;
  std::condition_variable changed;
  std::size_t finished = 0;
  std::vector<std::thread> helpers;
  try {
    helpers.reserve(threads - 1);
    for (unsigned thread = 1; thread < threads; ++thread) {
      helpers.emplace_back([&, thread] {
        work(thread);
        const std::lock_guard lock(mutex);
        ++finished;
        changed.notify_one();
      });
    }
  } catch (const std::exception&) {
    // Out of threads or of memory for one: those that did start take over the other stretches.
  }
  work(0);
  const auto all_finish_soon = [&] {
    std::unique_lock lock(mutex);
    return changed.wait_for(lock, std::chrono::milliseconds(100),
                            [&] { return finished == helpers.size(); });
  };
  while (while_waiting && !all_finish_soon()) while_waiting();
  for (std::thread& helper : helpers) helper.join();
  if (error) std::rethrow_exception(error);
}

}  // namespace statedict::detail
