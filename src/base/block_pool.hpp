// Memory for one snapshot after another.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "base/memory.hpp"

namespace statedict::detail {

/// Takes back the blocks that it lent, because fresh pages cost several times the copy.
class BlockPool : public std::enable_shared_from_this<BlockPool> {
 public:
  explicit BlockPool(std::size_t most_spares) : most_spares_(most_spares) {
    spares_.reserve(most_spares);
  }

  std::shared_ptr<std::byte> lend(std::size_t bytes) {
    Memory block = take_spare();
    const std::size_t size = block ? block.get_deleter().bytes : 0;
    if (size < bytes || size / 2 > bytes) {
      block.reset();
      block = allocate(bytes);
    }
    const Deallocate deallocate = block.get_deleter();
    return {block.release(), [pool = weak_from_this(), deallocate](std::byte* data) {
              Memory returned(data, deallocate);
              if (const auto alive = pool.lock()) alive->keep(returned);
            }};
  }

 private:
  Memory take_spare() {
    const std::lock_guard lock(mutex_);
    if (spares_.empty()) return {};
    Memory block = std::move(spares_.back());
    spares_.pop_back();
    return block;
  }

  void keep(Memory& block) {
    const std::lock_guard lock(mutex_);
    if (spares_.size() < most_spares_) spares_.push_back(std::move(block));
  }

  std::size_t most_spares_;
  std::mutex mutex_;
  std::vector<Memory> spares_;
};

}  // namespace statedict::detail
