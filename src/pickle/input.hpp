// The bytes of a pickle, whose length is known only once it has been read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "core/source.hpp"
#include "io/bytes.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::corrupt`.
[[noreturn]] void fail_pickle(std::string_view what);

/// A view that it returns lasts until the next call.
class PickleInput {
 public:
  /// `most` is `Limits::pickle_bytes`.
  PickleInput(const Source& source, std::uint64_t offset, std::uint64_t most);

  std::string_view take(std::uint64_t count) {
    if (count > window_.size()) fetch(count);
    const std::string_view taken(window_.data(), count);
    window_.remove_prefix(count);
    return taken;
  }
  template <class T>
  T number() {
    return little_endian<T>(take(sizeof(T)));
  }
  /// Bytes that follow their length, which is a `T`.
  template <class T>
  std::string_view counted() {
    return take(number<T>());
  }
  /// Without its newline.
  std::string_view line();

  [[nodiscard]] std::uint64_t offset() const { return window_end_ - window_.size(); }
  [[nodiscard]] std::uint64_t consumed() const { return offset() - start_; }

  /// Accounts for bytes copied out of values that exist already. A few opcodes can name a large
  /// value again and again, so this throws `ErrorKind::limit` unless the total stays linear.
  void charge(std::uint64_t bytes) {
    copied_ += bytes;
    if (copied_ > kFreeCopies + kCopiesPerByte * consumed()) fail_copies();
  }

 private:
  static constexpr std::uint64_t kFreeCopies = std::uint64_t{64} << 20;
  static constexpr std::uint64_t kCopiesPerByte = 32;

  void fetch(std::uint64_t count);
  [[noreturn]] void fail_copies() const;

  const Source& source_;
  std::uint64_t start_;
  std::uint64_t most_;
  std::string buffer_;
  std::string_view window_;
  std::uint64_t window_end_;
  std::uint64_t copied_ = 0;
};

}  // namespace statedict::detail
