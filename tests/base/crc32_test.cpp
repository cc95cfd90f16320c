#include "base/crc32.hpp"

#include <zlib.h>

#include <vector>

#include "support/seeds.hpp"

namespace statedict::detail {
namespace {

TEST(Crc, EqualsZlibsAtAnyLengthAlignmentAndStart) {
  test::for_each_seed([](std::mt19937_64& random) {
    std::vector<unsigned char> bytes(3000);
    for (unsigned char& byte : bytes) byte = static_cast<unsigned char>(random());
    for (std::size_t size = random() % 29; size < 2900; size += 29) {
      const auto part = std::span(bytes).subspan(random() % 64, size);
      const auto start = static_cast<std::uint32_t>(random());
      ASSERT_EQ(crc32_of(std::as_bytes(part), start), crc32(start, part.data(), size)) << size;
    }
  });
}

TEST(Crc, JoinsSegmentsOfMoreThan4GiB) {
  const std::vector<std::byte> zeros(1 << 20);
  const std::uint32_t crc = crc32_of(zeros);
  CrcSegment stepwise{0, 1, 7};
  CrcSegment rest{1, 1, 0};
  for (std::uint64_t at = 1; at < (std::uint64_t{5} << 30); at += zeros.size()) {
    stepwise.append({at, at + zeros.size(), crc});
    rest.append({at, at + zeros.size(), crc});
  }
  CrcSegment at_once{0, 1, 7};
  at_once.append(rest);
  EXPECT_EQ(at_once.crc, stepwise.crc);
}

}  // namespace
}  // namespace statedict::detail
