#include <gtest/gtest.h>

#include <atomic>
#include <cstdlib>
#include <new>
#include <utility>

#include "transfer/parallel.hpp"

namespace {
thread_local int allocations_until_failure = -1;
}

void* operator new(std::size_t bytes) {
  void* const memory = allocations_until_failure-- == 0 ? nullptr : std::malloc(bytes);
  if (memory == nullptr) throw std::bad_alloc();
  return memory;
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }

TEST(Allocation, AFailureWhileThreadsStartLeavesTheirTasksToTheOthers) {
  int survived = 0;
  for (int failing = 0; failing < 8; ++failing) {
    std::atomic<int> done = 0;
    const std::function<void(unsigned, std::size_t)> task = [&](unsigned, std::size_t) { ++done; };
    allocations_until_failure = failing;
    try {
      statedict::detail::run_parallel(100, 4, task);
    } catch (const std::bad_alloc&) {
      EXPECT_EQ(done, 0);
      continue;
    }
    survived += std::exchange(allocations_until_failure, -1) < 0 ? 1 : 0;
    EXPECT_EQ(done, 100);
  }
  EXPECT_GE(survived, 3);
}
