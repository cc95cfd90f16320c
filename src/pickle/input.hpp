// The bytes of a pickle, whose length is known only once it has been read.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "base/source.hpp"
#include "io/bytes.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::corrupt`.
[[noreturn]] void fail_pickle(std::string_view what);

/// Takes bytes that a reader copies out of existing values from `Tree::copy_allowance`, or throws
/// `ErrorKind::limit`. Without it, a few opcodes that name one large value would cost its size.
void charge_copy(Tree& tree, std::uint64_t bytes);

/// A view that it returns lasts until the next call.
class PickleInput {
 public:
  PickleInput(const Source& source, std::uint64_t offset, const Tree& tree);

  // The machine's one large function is past the size up to which compilers inline.
  [[gnu::always_inline]] std::string_view take(std::uint64_t count) {
    if (count > window_.size()) fetch(count);
    const std::string_view taken(window_.data(), count);
    window_.remove_prefix(count);
    return taken;
  }
  template <class T>
  [[gnu::always_inline]] T number() {
    return little_endian<T>(take(sizeof(T)));
  }
  /// Bytes that follow their length, which is a `T`.
  template <class T>
  std::string_view counted() {
    return take(number<T>());
  }
  /// Without its newline.
  std::string_view line();

  /// Passes over bytes that are no part of the pickle. Throws unless the source has them.
  void skip(std::uint64_t count);

  /// The unread bytes that are at hand: all of them, for a source in memory.
  [[nodiscard]] std::string_view ahead() const { return window_; }
  [[nodiscard]] std::uint64_t offset() const { return window_end_ - window_.size(); }
  [[nodiscard]] std::uint64_t consumed() const { return offset() - start_; }

  /// Accounts for bytes copied out of values that exist already. A few opcodes can name a large
  /// value again and again, so this throws `ErrorKind::limit` unless the total stays linear.
  void charge(std::uint64_t bytes) {
    copied_ += bytes;
    if (copied_ > allowance()) fail_copies();
  }
  /// What is left for `Tree::copy_allowance`, which all the pickles of a file share.
  [[nodiscard]] std::uint64_t spare_copies() const { return allowance() - copied_; }

 private:
  static constexpr std::uint64_t kCopiesPerByte = 32;

  [[nodiscard]] std::uint64_t allowance() const {
    return free_copies_ + kCopiesPerByte * consumed();
  }
  void fetch(std::uint64_t count);
  [[noreturn]] void fail_copies() const;

  const Source& source_;
  std::uint64_t start_;
  std::uint64_t most_;
  std::uint64_t free_copies_;
  std::string buffer_;
  std::string_view window_;
  std::uint64_t window_end_;
  std::uint64_t copied_ = 0;
};

}  // namespace statedict::detail
