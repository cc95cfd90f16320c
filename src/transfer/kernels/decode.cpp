#include <cstdint>

#include "base/arithmetic.hpp"
#include "tensor/dtype.hpp"
#include "transfer/kernels.hpp"
#include "transfer/kernels/elements.hpp"

namespace statedict::detail {
namespace {

template <class Word>
Word swap_bytes(Word word) {
  return static_cast<Word>(reversed_bytes(word) >> (64 - 8 * sizeof(Word)));
}

template <class Word, class Change>
void change_words(void* data, std::size_t first, std::size_t end, std::size_t step, Change change) {
  for (std::size_t i = first; i < end; i += step) {
    store_element(data, i, static_cast<Word>(change(load_element<Word>(data, i))));
  }
}

// A word is an element, or one part of a complex element.
template <class Word>
void decode_words(void* data, DType dtype, Encoding encoding, std::size_t count) {
  constexpr Word kSign = Word{1} << (8 * sizeof(Word) - 1);
  const auto flip = [](Word word) { return word ^ kSign; };
  const std::size_t words = is_complex(dtype) ? 2 * count : count;
  if (encoding.big_endian) change_words<Word>(data, 0, words, 1, swap_bytes<Word>);

  if (is_complex(dtype)) {
    if (encoding.negated) change_words<Word>(data, 0, words, 2, flip);
    if (encoding.negated != encoding.conjugated) change_words<Word>(data, 1, words, 2, flip);
  } else if (!encoding.negated) {
    return;
  } else if (is_integral(dtype)) {
    change_words<Word>(data, 0, words, 1, [](Word word) { return Word{0} - word; });
  } else if (dtype == DType::float8_e4m3fnuz || dtype == DType::float8_e5m2fnuz) {
    // Here the sign bit alone tells zero from NaN.
    change_words<Word>(data, 0, words, 1,
                       [&](Word word) { return word % kSign == 0 ? word : flip(word); });
  } else if (is_floating(dtype) && dtype != DType::float8_e8m0fnu) {
    change_words<Word>(data, 0, words, 1, flip);
  }
}

}  // namespace

void decode(void* data, DType dtype, Encoding encoding, std::size_t count) {
  if (dtype == DType::bool_) {
    return change_words<std::uint8_t>(data, 0, count, 1, [](auto byte) { return byte != 0; });
  }
  switch (element_size(component_type(dtype))) {
    case 1:
      return decode_words<std::uint8_t>(data, dtype, encoding, count);
    case 2:
      return decode_words<std::uint16_t>(data, dtype, encoding, count);
    case 4:
      return decode_words<std::uint32_t>(data, dtype, encoding, count);
    default:
      return decode_words<std::uint64_t>(data, dtype, encoding, count);
  }
}

}  // namespace statedict::detail
