// Runs a list of tasks on threads that live for one call: a pool would deadlock in a forked child.
#pragma once

#include <cstddef>
#include <functional>

namespace statedict::detail {

/// Calls `run(thread, task)` for each task, with the caller as thread 0. Each thread works through
/// a stretch of its own, so that threads read on sequentially and do not fault in the same huge
/// page. After an exception no task starts, and the first one is thrown again. A caller that
/// has run out of tasks calls `while_waiting`, if set, now and then. That must not throw.
void run_parallel(std::size_t tasks, unsigned threads,
                  const std::function<void(unsigned thread, std::size_t task)>& run,
                  const std::function<void()>& while_waiting = {});

}  // namespace statedict::detail
