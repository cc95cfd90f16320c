#include "ops/kernels/changes.hpp"

#include <bit>
#include <cstring>

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/changes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

using Byte = std::uint8_t;

#define STATEDICT_FOR_WIDTH(function, ...)             \
  (width == 1   ? function<std::uint8_t>(__VA_ARGS__)  \
   : width == 2 ? function<std::uint16_t>(__VA_ARGS__) \
   : width == 4 ? function<std::uint32_t>(__VA_ARGS__) \
                : function<std::uint64_t>(__VA_ARGS__))

template <class Word>
HWY_INLINE Word word_at(const Byte* words, std::size_t index) {
  Word word;
  std::memcpy(&word, words + index * sizeof word, sizeof word);
  return word;
}

template <class Word>
HWY_INLINE Word word_of_planes(const Byte* HWY_RESTRICT planes, std::size_t count,
                               std::size_t index) {
  Word word = 0;
  HWY_UNROLL(8)
  for (std::size_t p = 0; p < sizeof word; ++p)
    word = static_cast<Word>(word | Word{planes[p * count + index]} << 8 * p);
  return word;
}

template <class Word>
HWY_INLINE void word_to_planes(Word word, Byte* HWY_RESTRICT planes, std::size_t count,
                               std::size_t index) {
  HWY_UNROLL(8)
  for (std::size_t p = 0; p < sizeof word; ++p)
    planes[p * count + index] = static_cast<Byte>(word >> 8 * p);
}

template <class Word>
std::size_t find_all(const Byte* old, const Byte* fresh, std::size_t count,
                     std::uint32_t* HWY_RESTRICT positions, std::size_t most) {
  constexpr hn::ScalableTag<Word> kWide;
  const std::size_t lanes = hn::Lanes(kWide);
  constexpr std::uint64_t kLast = std::uint64_t{1} << 63;  // Or compilers would test for zero.
  std::size_t found = 0;
  std::uint32_t at = 0;
  for (; at + 64 <= count && found <= most; at += 64) {
    std::uint64_t bits = 0;
    HWY_UNROLL(4)
    for (std::size_t lane = 0; lane < 64; lane += lanes) {
      const auto a = hn::LoadU(kWide, reinterpret_cast<const Word*>(old) + at + lane);
      const auto b = hn::LoadU(kWide, reinterpret_cast<const Word*>(fresh) + at + lane);
      std::uint64_t mask = 0;
      hn::StoreMaskBits(kWide, hn::Ne(a, b), reinterpret_cast<Byte*>(&mask));
      bits |= mask << lane;
    }
    // The first three are written whether or not they exist, since no branch could foresee that.
    std::uint32_t* next = positions + found;
    found += hwy::PopCount(bits);
    HWY_UNROLL(3)
    for (int i = 0; i < 3; ++i, bits &= bits - 1) *next++ = at + std::countr_zero(bits | kLast);
    for (; bits != 0; bits &= bits - 1) *next++ = at + std::countr_zero(bits);
  }
  for (; at < count && found <= most; ++at) {
    if (word_at<Word>(old, at) != word_at<Word>(fresh, at)) positions[found++] = at;
  }
  return found;
}

template <class Word>
void take_all(const Byte* old, const Byte* fresh, const std::uint32_t* HWY_RESTRICT positions,
              std::size_t changes, Byte* HWY_RESTRICT planes) {
  for (std::size_t i = 0; i < changes; ++i) {
    const auto difference =
        static_cast<Word>(word_at<Word>(fresh, positions[i]) - word_at<Word>(old, positions[i]));
    const auto sign = static_cast<Word>(0 - (difference >> (8 * sizeof(Word) - 1)));
    word_to_planes(static_cast<Word>(difference << 1 ^ sign), planes, changes, i);
  }
}

template <class Word>
void add_all(Byte* HWY_RESTRICT words, const std::uint32_t* HWY_RESTRICT positions,
             std::size_t changes, const Byte* HWY_RESTRICT planes, bool undo) {
  for (std::size_t i = 0; i < changes; ++i) {
    const auto zigzag = word_of_planes<Word>(planes, changes, i);
    const auto difference = static_cast<Word>(zigzag >> 1 ^ (0 - (zigzag & 1)));
    const auto before = word_at<Word>(words, positions[i]);
    const auto after = static_cast<Word>(undo ? before - difference : before + difference);
    std::memcpy(words + positions[i] * sizeof after, &after, sizeof after);
  }
}

template <class Word>
void split_all(const Byte* HWY_RESTRICT words, std::size_t count, bool rotate,
               Byte* HWY_RESTRICT planes) {
  std::size_t i = 0;
  if constexpr (sizeof(Word) == 2 || sizeof(Word) == 4) {
    constexpr hn::ScalableTag<Word> kWide;
    constexpr hn::Rebind<Byte, decltype(kWide)> kBytes;
    for (; i + hn::Lanes(kWide) <= count; i += hn::Lanes(kWide)) {
      auto some = hn::LoadU(kWide, reinterpret_cast<const Word*>(words) + i);
      if (rotate) some = hn::Or(hn::ShiftLeft<1>(some), hn::ShiftRight<8 * sizeof(Word) - 1>(some));
      for (std::size_t p = 0; p < sizeof(Word); ++p, some = hn::ShiftRight<8>(some))
        hn::StoreU(hn::TruncateTo(kBytes, some), kBytes, planes + p * count + i);
    }
  }
  for (; i < count; ++i) {
    const auto word = word_at<Word>(words, i);
    const auto rotated = static_cast<Word>(word << 1 | word >> (8 * sizeof word - 1));
    word_to_planes(rotate ? rotated : word, planes, count, i);
  }
}

template <class Word>
void join_all(const Byte* HWY_RESTRICT planes, std::size_t count, bool rotate,
              Byte* HWY_RESTRICT words) {
  std::size_t i = 0;
  if constexpr (sizeof(Word) == 2 || sizeof(Word) == 4) {
    constexpr hn::ScalableTag<Word> kWide;
    constexpr hn::Rebind<Byte, decltype(kWide)> kBytes;
    for (; i + hn::Lanes(kWide) <= count; i += hn::Lanes(kWide)) {
      auto some = hn::Zero(kWide);
      for (std::size_t p = sizeof(Word); p-- > 0;) {
        some = hn::Or(hn::ShiftLeft<8>(some),
                      hn::PromoteTo(kWide, hn::LoadU(kBytes, planes + p * count + i)));
      }
      if (rotate) some = hn::Or(hn::ShiftRight<1>(some), hn::ShiftLeft<8 * sizeof(Word) - 1>(some));
      hn::StoreU(some, kWide, reinterpret_cast<Word*>(words) + i);
    }
  }
  for (; i < count; ++i) {
    auto word = word_of_planes<Word>(planes, count, i);
    if (rotate) word = static_cast<Word>(word >> 1 | word << (8 * sizeof word - 1));
    std::memcpy(words + i * sizeof word, &word, sizeof word);
  }
}

std::size_t find_words(const Byte* old, const Byte* fresh, std::size_t count, std::size_t width,
                       std::uint32_t* positions, std::size_t most) {
  return STATEDICT_FOR_WIDTH(find_all, old, fresh, count, positions, most);
}

void split_words(const Byte* words, std::size_t count, std::size_t width, bool rotate,
                 Byte* planes) {
  STATEDICT_FOR_WIDTH(split_all, words, count, rotate, planes);
}

void join_words(const Byte* planes, std::size_t count, std::size_t width, bool rotate,
                Byte* words) {
  STATEDICT_FOR_WIDTH(join_all, planes, count, rotate, words);
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {
namespace {

const std::uint8_t* raw(const std::byte* bytes) {
  return reinterpret_cast<const std::uint8_t*>(bytes);
}
std::uint8_t* raw(std::byte* bytes) { return reinterpret_cast<std::uint8_t*>(bytes); }

}  // namespace

HWY_EXPORT(find_words);
HWY_EXPORT(split_words);
HWY_EXPORT(join_words);

std::size_t find_changes(const std::byte* old, const std::byte* fresh, std::size_t count,
                         std::size_t width, std::uint32_t* positions, std::size_t most) {
  return HWY_DYNAMIC_DISPATCH(find_words)(raw(old), raw(fresh), count, width, positions, most);
}

// These two go from word to word, and gain nothing from vectors.
void take_differences(const std::byte* old, const std::byte* fresh, std::size_t width,
                      const std::uint32_t* positions, std::size_t changes, std::byte* planes) {
  STATEDICT_FOR_WIDTH(HWY_STATIC_DISPATCH(take_all), raw(old), raw(fresh), positions, changes,
                      raw(planes));
}

void add_differences(std::byte* words, std::size_t width, const std::uint32_t* positions,
                     std::size_t changes, const std::byte* planes, bool undo) {
  STATEDICT_FOR_WIDTH(HWY_STATIC_DISPATCH(add_all), raw(words), positions, changes, raw(planes),
                      undo);
}

void split_planes(const std::byte* words, std::size_t count, std::size_t width, bool rotate,
                  std::byte* planes) {
  HWY_DYNAMIC_DISPATCH(split_words)(raw(words), count, width, rotate, raw(planes));
}

void join_planes(const std::byte* planes, std::size_t count, std::size_t width, bool rotate,
                 std::byte* words) {
  HWY_DYNAMIC_DISPATCH(join_words)(raw(planes), count, width, rotate, raw(words));
}

}  // namespace statedict::detail
#endif
