// A vector whose first few elements lie in the object itself. With many small tensors, allocating
// each one's shape and strides costs more than reading it. Boost's and Abseil's would each be a
// large dependency for every user who builds from source.
#pragma once

#include <algorithm>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <new>
#include <span>
#include <type_traits>
#include <utility>
#include <vector>

namespace statedict::detail {

/// Holds `N` elements without allocating. It converts to and from `std::vector`, which the public
/// API speaks. Moving it invalidates pointers to its elements.
template <class T, std::size_t N>
class SmallVector {
  static_assert(sizeof(T[N]) >= sizeof(T*) && std::is_nothrow_move_constructible_v<T>);

 public:
  using value_type = T;
  using iterator = T*;
  using const_iterator = const T*;

  SmallVector() {}  // `= default` would be deleted, because of the union.
  explicit SmallVector(std::size_t size) : SmallVector() { resize(size); }
  explicit SmallVector(std::span<const T> values) : SmallVector() {
    reserve(values.size());
    for (T* next = data(); const T& value : values) {
      std::construct_at(next++, value);
      ++size_;
    }
  }
  SmallVector(std::initializer_list<T> values) : SmallVector(std::span<const T>(values)) {}
  SmallVector(const std::vector<T>& values) : SmallVector(std::span<const T>(values)) {}
  SmallVector(const SmallVector& other) : SmallVector(std::span<const T>(other)) {}
  SmallVector(SmallVector&& other) noexcept { take(other); }
  SmallVector& operator=(SmallVector other) noexcept {
    release();
    take(other);
    return *this;
  }
  ~SmallVector() { release(); }

  operator std::vector<T>() const { return {begin(), end()}; }

  [[nodiscard]] std::size_t size() const { return size_; }
  [[nodiscard]] bool empty() const { return size_ == 0; }
  [[nodiscard]] T* data() { return is_spilled() ? heap_ : own_; }
  [[nodiscard]] const T* data() const { return is_spilled() ? heap_ : own_; }
  [[nodiscard]] T* begin() { return data(); }
  [[nodiscard]] const T* begin() const { return data(); }
  [[nodiscard]] T* end() { return data() + size_; }
  [[nodiscard]] const T* end() const { return data() + size_; }
  T& operator[](std::size_t index) { return data()[index]; }
  const T& operator[](std::size_t index) const { return data()[index]; }
  [[nodiscard]] T& back() { return end()[-1]; }
  [[nodiscard]] const T& back() const { return end()[-1]; }

  void reserve(std::size_t size) {
    if (size > capacity_) spill(std::max<std::size_t>(size, 2 * this->size()));
  }
  /// `value` is no element of this vector.
  template <class Value = T>
  void push_back(Value&& value) {
    reserve(size() + 1);
    std::construct_at(end(), std::forward<Value>(value));
    ++size_;
  }
  void resize(std::size_t size) {
    reserve(size);
    while (size_ < size) push_back(T{});
    std::destroy(begin() + size, end());
    size_ = static_cast<std::uint32_t>(size);
  }

  friend bool operator==(const SmallVector& a, const SmallVector& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend bool operator==(const SmallVector& a, const std::vector<T>& b) {
    return std::equal(a.begin(), a.end(), b.begin(), b.end());
  }
  friend auto operator<=>(const SmallVector& a, const SmallVector& b) requires std::integral<T> {
    return std::lexicographical_compare_three_way(a.begin(), a.end(), b.begin(), b.end());
  }

 private:
  [[nodiscard]] bool is_spilled() const { return capacity_ > N; }

  void spill(std::size_t capacity) {
    if (!std::in_range<std::uint32_t>(capacity)) throw std::bad_alloc();
    T* const heap = std::allocator<T>().allocate(capacity);
    std::uninitialized_move(begin(), end(), heap);
    release();
    heap_ = heap;
    capacity_ = static_cast<std::uint32_t>(capacity);
  }

  // This one holds nothing, and `other` ends up empty.
  void take(SmallVector& other) noexcept {
    size_ = std::exchange(other.size_, 0);
    capacity_ = std::exchange(other.capacity_, N);
    if constexpr (std::is_trivially_copyable_v<T>) {
      std::memcpy(own_, other.own_, sizeof own_);
    } else if (is_spilled()) {
      heap_ = other.heap_;
    } else {
      std::uninitialized_move_n(other.own_, size_, own_);
      std::destroy_n(other.own_, size_);
    }
  }

  void release() noexcept {
    std::destroy(begin(), end());
    if (is_spilled()) std::allocator<T>().deallocate(heap_, capacity_);
  }

  std::uint32_t size_ = 0;
  std::uint32_t capacity_ = N;
  union {
    T own_[N];
    T* heap_ = nullptr;
  };
};

}  // namespace statedict::detail
