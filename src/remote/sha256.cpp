#include "remote/sha256.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace statedict::detail {
namespace {

constexpr std::size_t kShaBlock = 64;

// The standard's constants are the first 32 bits of the fractions of the roots of the primes.
template <std::size_t kCount>
std::array<std::uint32_t, kCount> root_fractions(double (*root)(double)) {
  std::array<std::uint32_t, kCount> fractions{};
  for (unsigned number = 2, found = 0; found < kCount; ++number) {
    unsigned divisor = 2;
    while (number % divisor != 0) ++divisor;
    const double value = root(number);
    if (divisor == number)
      fractions[found++] = static_cast<std::uint32_t>(std::ldexp(value - std::floor(value), 32));
  }
  return fractions;
}

void append_big_endian(std::string& out, std::uint64_t number, int bytes) {
  while (bytes-- > 0) out += static_cast<char>(number >> (8 * bytes));
}

void compress(std::array<std::uint32_t, 8>& state, std::string_view block) {
  using std::rotr;
  static const auto constants = root_fractions<64>([](double x) { return std::cbrt(x); });
  std::array<std::uint32_t, 64> words{};
  for (std::size_t i = 0; i < kShaBlock; ++i)
    words[i / 4] = words[i / 4] << 8 | static_cast<std::uint8_t>(block[i]);
  for (std::size_t i = 16; i < words.size(); ++i) {
    const std::uint32_t far = words[i - 15];
    const std::uint32_t near = words[i - 2];
    words[i] = words[i - 16] + (rotr(far, 7) ^ rotr(far, 18) ^ far >> 3) + words[i - 7] +
               (rotr(near, 17) ^ rotr(near, 19) ^ near >> 10);
  }
  std::array<std::uint32_t, 8> own = state;
  for (std::size_t i = 0; i < words.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = own;
    const std::uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) +
                                ((e & f) ^ (~e & g)) + constants[i] + words[i];
    const std::uint32_t second =
        (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    own = {first + second, a, b, c, d + first, e, f, g};
  }
  for (std::size_t i = 0; i < state.size(); ++i) state[i] += own[i];
}

}  // namespace

std::string sha256(std::string_view data) {
  std::string padded = std::string(data) + '\x80';
  padded.resize((padded.size() + 8 + kShaBlock - 1) / kShaBlock * kShaBlock - 8);
  append_big_endian(padded, 8 * data.size(), 8);
  auto state = root_fractions<8>([](double x) { return std::sqrt(x); });
  for (std::size_t at = 0; at < padded.size(); at += kShaBlock)
    compress(state, std::string_view(padded).substr(at));
  std::string digest;
  for (const std::uint32_t word : state) append_big_endian(digest, word, 4);
  return digest;
}

std::string hmac_sha256(std::string key, std::string_view data) {
  if (key.size() > kShaBlock) key = sha256(key);
  key.resize(kShaBlock);
  const auto masked = [&key](char mask) {
    std::string out = key;
    for (char& byte : out) byte = static_cast<char>(byte ^ mask);
    return out;
  };
  return sha256(masked(0x5c) + sha256(masked(0x36).append(data)));
}

}  // namespace statedict::detail
