// The forms that only MSVC uses, against the compiler's own.
#include "base/arithmetic.hpp"

#include <vector>

#include "support/seeds.hpp"

namespace statedict::detail {
namespace {

template <class T>
void check_plain_forms(std::mt19937_64& random) {
  using Range = std::numeric_limits<T>;
  std::vector<T> numbers = {0, 1, static_cast<T>(-1), Range::min(), Range::max()};
  for (int shift = 0; shift < 64; shift += 3) numbers.push_back(static_cast<T>(random()) >> shift);
  for (const T a : numbers) {
    for (const T b : numbers) {
      ASSERT_EQ(plain::checked_add(a, b), checked_add(a, b));
      ASSERT_EQ(plain::checked_multiply(a, b), checked_multiply(a, b));
      constexpr std::uint64_t kModulus = (std::uint64_t{1} << 61) - 1;
      ASSERT_EQ(plain::multiply_modulo(a, b, kModulus), multiply_modulo(a, b, kModulus));
    }
  }
}

TEST(Arithmetic, ThePlainFormsAgreeWithTheBuiltIns) {
  test::for_each_seed(check_plain_forms<std::int64_t>);
  test::for_each_seed(check_plain_forms<std::uint64_t>);
  EXPECT_EQ(reversed_bytes(0x0102030405060708), 0x0807060504030201U);
}

}  // namespace
}  // namespace statedict::detail
