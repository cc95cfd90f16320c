// Memory for the many small things that describe a file. Side by side in large blocks they cost few
// page faults, are walked in order, and are freed at once.
#pragma once

#include <atomic>
#include <cstddef>
#include <memory>
#include <string_view>
#include <utility>
#include <vector>

#include "base/memory.hpp"

namespace statedict::detail {

/// One thread at a time allocates from it. Any thread may drop what it has shared.
class Arena {
 public:
  /// Uninitialized memory that lasts as long as the arena. Throws `ErrorKind::limit`.
  template <class T>
  T* allocate(std::size_t count = 1) {
    return blocks().take<T>(count);
  }

  /// A copy of `text` that lasts as long as the arena.
  std::string_view keep(std::string_view text) {
    char* const copy = allocate<char>(text.size());
    return {copy, text.copy(copy, text.size())};
  }

  /// Like `std::make_shared`. The object may outlive the arena, and then holds all its memory.
  template <class T, class... Arguments>
  std::shared_ptr<T> share(Arguments&&... arguments) {
    return std::allocate_shared<T>(Allocator<T>(blocks()), std::forward<Arguments>(arguments)...);
  }

 private:
  struct Blocks {
    template <class T>
    T* take(std::size_t count) {
      static_assert(alignof(T) <= kAlignment);
      const std::size_t bytes = (count * sizeof(T) + kAlignment - 1) / kAlignment * kAlignment;
      if (bytes > left) grow(bytes);
      left -= bytes;
      return reinterpret_cast<T*>(std::exchange(next, next + bytes));
    }
    void grow(std::size_t bytes);

    static constexpr std::size_t kAlignment = 8;
    std::atomic<std::size_t> users = 1;  // The arena, and each shared object.
    std::byte* next = nullptr;
    std::size_t left = 0;
    std::vector<Memory> memory;
  };

  struct Release {
    void operator()(Blocks* blocks) const noexcept;
  };

  template <class T>
  struct Allocator {
    using value_type = T;
    explicit Allocator(Blocks& from) : blocks(&from) {}
    template <class Other>
    Allocator(const Allocator<Other>& other) : blocks(other.blocks) {}

    T* allocate(std::size_t count) {
      T* const memory = blocks->take<T>(count);
      blocks->users.fetch_add(1, std::memory_order_relaxed);
      return memory;
    }
    void deallocate(T*, std::size_t) noexcept { Release()(blocks); }
    bool operator==(const Allocator&) const = default;

    Blocks* blocks;
  };

  Blocks& blocks() {
    if (!blocks_) blocks_.reset(new Blocks);
    return *blocks_;
  }

  std::unique_ptr<Blocks, Release> blocks_;
};

}  // namespace statedict::detail
