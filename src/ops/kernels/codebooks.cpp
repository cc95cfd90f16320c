#include "ops/kernels/codebooks.hpp"

#include <string_view>

namespace statedict::detail {
namespace {

std::vector<std::int8_t> codebook(const std::vector<std::int8_t>& levels, std::string_view digits) {
  std::vector<std::int8_t> values;
  values.reserve(digits.size());
  for (const char digit : digits) values.push_back(levels[digit - '0']);
  return values;
}

}  // namespace

const Codebooks& codebooks() {
  static const Codebooks books{
#include "ops/kernels/codebooks.inc"
  };
  return books;
}

}  // namespace statedict::detail
