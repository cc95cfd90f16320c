#include "pickle/scanner.hpp"

#include <array>

namespace statedict::detail {

std::optional<std::string_view> PickleScanner::text() {
  const Opcode op = peek();
  if (op != Opcode::binunicode && op != Opcode::short_binunicode) {
    const Value* const value = recalled();
    const String* const known = value == nullptr ? nullptr : value->get<String>();
    return known == nullptr ? std::nullopt : std::optional<std::string_view>(*known);
  }
  const std::int64_t length =
      op == Opcode::binunicode ? argument<std::uint32_t>() : argument<std::uint8_t>();
  if (length < 0 || length > std::ssize(rest_)) return std::nullopt;
  const std::string_view found = rest_.substr(0, static_cast<std::size_t>(length));
  rest_.remove_prefix(found.size());
  return found;
}

bool PickleScanner::counts(Dims& out) {
  constexpr std::array kShortTuples = {Opcode::empty_tuple, Opcode::tuple1, Opcode::tuple2,
                                       Opcode::tuple3};
  const bool marked = take(Opcode::mark);
  for (std::int64_t next = 0; out.size() < kMaxRank && (next = count()) >= 0;) {
    out.push_back(next);
  }
  if (marked) return take(Opcode::tuple);
  return out.size() < kShortTuples.size() && take(kShortTuples[out.size()]);
}

bool PickleScanner::pass_over(Opcode op) {
  const std::size_t length = 1 + (op == Opcode::frame         ? sizeof(std::uint64_t)
                                  : op == Opcode::long_binput ? sizeof(std::uint32_t)
                                                              : 0);
  if (rest_.size() < length) return false;
  if (op != Opcode::frame) {
    const std::uint64_t next = memo_.count() + puts_;
    if (op == Opcode::long_binput && little_endian<std::uint32_t>(rest_, 1) != next) return false;
    if (after_mark_ || !memo_.is_idle(next)) return false;
    ++puts_;
  }
  rest_.remove_prefix(length);
  return true;
}

}  // namespace statedict::detail
