// A destination that takes each file whole and in order, when it commits.
#pragma once

#include <list>

#include "io/destination.hpp"
#include "io/spool.hpp"

namespace statedict::detail {

class SpoolingDestination : public Destination {
 public:
  void stage(std::uint64_t size, const std::function<void(Sink&)>& fill) final {
    bytes_ += size;
    fill(staged_.emplace_back(size, "", bytes_ > kLargestSpoolInMemory));
  }

 protected:
  [[nodiscard]] const std::list<Spool>& staged() const { return staged_; }
  [[nodiscard]] std::uint64_t staged_bytes() const { return bytes_; }

 private:
  std::list<Spool> staged_;
  std::uint64_t bytes_ = 0;
};

}  // namespace statedict::detail
