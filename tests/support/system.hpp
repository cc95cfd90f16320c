// What tests need of the system that only some systems have.
#pragma once

#include <gtest/gtest.h>

#include <cstdint>

#ifndef _WIN32
#include <sys/resource.h>
#endif

namespace statedict::test {

/// Lowers the number of files that the process may have open, for a while. Windows has no limit.
class FewDescriptors {
 public:
#ifdef _WIN32
  explicit FewDescriptors(std::uint64_t /*most*/) {}
#else
  explicit FewDescriptors(std::uint64_t most) {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit few{most, usual_.rlim_max};
    EXPECT_EQ(setrlimit(RLIMIT_NOFILE, &few), 0);
  }
  FewDescriptors(const FewDescriptors&) = delete;
  FewDescriptors& operator=(const FewDescriptors&) = delete;
  ~FewDescriptors() { setrlimit(RLIMIT_NOFILE, &usual_); }

 private:
  rlimit usual_{};
#endif
};

}  // namespace statedict::test
