// Reads ahead in a pickle, for a format that knows what usually comes next. It makes no values and
// changes nothing, so at any surprise the machine can take over from where the scan began.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "io/bytes.hpp"
#include "pickle/memo.hpp"
#include "pickle/opcodes.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {

/// Each function reads one thing, or says that something else is there. Frames are passed over, and
/// so are puts that nothing will get; any other put is a surprise.
class PickleScanner {
 public:
  PickleScanner(std::string_view bytes, const PickleMemo& memo) : rest_(bytes), memo_(memo) {}

  bool take(Opcode wanted) {
    if (peek() != wanted) return false;
    rest_.remove_prefix(1);
    after_mark_ = wanted == Opcode::mark;
    return true;
  }

  /// A value from the memo, or null.
  const Value* recalled() {
    const Opcode op = peek();
    const std::int64_t index = op == Opcode::binget        ? argument<std::uint8_t>()
                               : op == Opcode::long_binget ? argument<std::uint32_t>()
                                                           : -1;
    return index < 0 ? nullptr : memo_.find(static_cast<std::uint64_t>(index));
  }

  /// A class or function from the memo, or null.
  const Global* global() {
    const Value* const value = recalled();
    return value == nullptr ? nullptr : value->get<Global>();
  }

  /// A count of at most 31 bits, or -1.
  std::int64_t count() {
    const Opcode op = peek();
    if (op == Opcode::binint1) return argument<std::uint8_t>();
    if (op == Opcode::binint2) return argument<std::uint16_t>();
    const bool is_count = op == Opcode::binint && rest_.size() > sizeof(std::int32_t) &&
                          little_endian<std::int32_t>(rest_, 1) >= 0;
    return is_count ? argument<std::uint32_t>() : -1;
  }

  /// It lasts as long as the pickle's bytes and its tree.
  std::optional<std::string_view> text();
  /// Appends a tuple of at most `kMaxRank` counts to `out`, which is empty.
  bool counts(Dims& out);

  /// What is still unread.
  [[nodiscard]] std::size_t left() const { return rest_.size(); }
  /// How many puts were passed over. Each was at the memo's next index.
  [[nodiscard]] std::uint64_t puts() const { return puts_; }

 private:
  // The next opcode that counts. `stop` stands for the end of the bytes too.
  Opcode peek() {
    while (!rest_.empty()) {
      const auto op = static_cast<Opcode>(rest_[0]);
      const bool idle = op == Opcode::long_binput || op == Opcode::memoize || op == Opcode::frame;
      if (!idle || !pass_over(op)) return op;
    }
    return Opcode::stop;
  }
  bool pass_over(Opcode op);

  // Takes an opcode, and the unsigned number that follows it. -1 if that is cut off.
  template <class T>
  std::int64_t argument() {
    if (rest_.size() <= sizeof(T)) return -1;
    const T number = little_endian<T>(rest_, 1);
    rest_.remove_prefix(1 + sizeof(T));
    after_mark_ = false;
    return number;
  }

  std::string_view rest_;
  const PickleMemo& memo_;
  std::uint64_t puts_ = 0;
  bool after_mark_ = false;  // There is no value to put.
};

}  // namespace statedict::detail
