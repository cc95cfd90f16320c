// An optional that costs one pointer, for what few of many rows have.
#pragma once

#include <cstddef>
#include <memory>
#include <utility>

namespace statedict::detail {

/// Copies are deep.
template <class T>
class Rare {
 public:
  Rare() = default;
  Rare(std::nullptr_t) {}
  Rare(T value) : value_(std::make_unique<T>(std::move(value))) {}
  Rare(const Rare& other) : value_(other ? std::make_unique<T>(*other) : nullptr) {}
  Rare(Rare&&) noexcept = default;
  Rare& operator=(Rare other) noexcept {
    value_.swap(other.value_);
    return *this;
  }
  ~Rare() = default;

  explicit operator bool() const { return value_ != nullptr; }
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return value_.get(); }
  const T* operator->() const { return value_.get(); }

 private:
  std::unique_ptr<T> value_;
};

}  // namespace statedict::detail
