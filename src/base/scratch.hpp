// One thread's temporary buffers. They are lent out rather than fixed, because reading a derived
// storage re-enters the code that asked for it.
#pragma once

#include <cstddef>
#include <vector>

#include "base/memory.hpp"

namespace statedict::detail {

/// The most that transfer handles at once: a few such buffers still fit a core's share of cache.
inline constexpr std::size_t kScratchBytes = std::size_t{1} << 20;

using ScratchPool = std::vector<Memory>;

/// A buffer of `kScratchBytes`, taken from the pool on first use and given back at the end.
class Scratch {
 public:
  explicit Scratch(ScratchPool& pool) : pool_(pool) {}
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch() {
    if (memory_ && pool_.size() < pool_.capacity()) pool_.push_back(std::move(memory_));
  }

  std::byte* data() {
    if (memory_) return memory_.get();
    if (pool_.empty()) {
      pool_.reserve(pool_.capacity() + 1);  // So that the destructor never allocates.
      memory_ = allocate(kScratchBytes);
    } else {
      memory_ = std::move(pool_.back());
      pool_.pop_back();
    }
    return memory_.get();
  }

 private:
  ScratchPool& pool_;
  Memory memory_;
};

}  // namespace statedict::detail
