// The containers that spare small tensors their allocations.
#include <gtest/gtest.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <cstring>
#include <map>
#include <random>
#include <string>
#include <thread>

#include "base/address_index.hpp"
#include "base/slabs.hpp"
#include "base/small_vector.hpp"
#include "base/table.hpp"
#include "base/text_buffer.hpp"
#include "tree/value.hpp"

namespace statedict::detail {
namespace {

// Takes both vectors through the same random steps, which cross the inline size in each direction.
template <class T, std::size_t N, class Make>
void expect_acts_as_a_vector(const Make& make) {
  std::minstd_rand random(1);
  SmallVector<T, N> small;
  std::vector<T> expected;
  for (int step = 0; step < 3000; ++step) {
    switch (random() % 6) {
      case 0:
        expected.resize(random() % (3 * N + 1));
        small.resize(expected.size());
        break;
      case 1:
        small = SmallVector<T, N>(small);
        break;
      case 2: {
        SmallVector<T, N> moved(std::move(small));
        small = std::move(moved);
        break;
      }
      case 3:
        small = expected;
        break;
      default:
        expected.push_back(make(step));
        small.push_back(make(step));
    }
    ASSERT_EQ(static_cast<std::vector<T>>(small), expected) << step;
    ASSERT_TRUE(small == expected);
  }
}

TEST(SmallVector, ActsAsAVector) {
  expect_acts_as_a_vector<std::int64_t, 4>([](int step) { return step; });
  expect_acts_as_a_vector<std::string, 1>([](int step) { return std::string(step % 40, 'x'); });
}

TEST(TextBuffer, KeepsTextOfAnySize) {
  TextBuffer buffer;
  std::minstd_rand random(2);
  std::vector<std::pair<std::string, std::string_view>> kept;
  for (int i = 0; i < 300; ++i) {
    std::string text(random() % (i % 100 == 99 ? 5'000'000 : 900), static_cast<char>(i));
    const std::string_view copy = buffer.keep(text);
    kept.emplace_back(std::move(text), copy);
  }
  for (const auto& [text, copy] : kept) EXPECT_TRUE(text == copy);
  EXPECT_EQ(TextBuffer().keep(""), "");
}

TEST(Table, SharedRowsOutliveItsMakerAndAreDestroyedOnAnyThread) {
  const auto witness = std::make_shared<int>(7);
  std::vector<std::shared_ptr<std::shared_ptr<int>>> shared(1000);
  {
    std::shared_ptr<Table<std::shared_ptr<int>>> table;
    for (auto& one : shared) one = add_shared_row(table, witness);
  }
  EXPECT_EQ(**shared.back(), 7);
  std::thread other([&] { std::fill_n(shared.begin(), 500, nullptr); });
  std::fill_n(shared.begin() + 500, 500, nullptr);
  other.join();
  EXPECT_EQ(witness.use_count(), 1);
}

TEST(AddressIndex, NumbersAddressesAsTheyFirstCome) {
  std::minstd_rand random(5);
  const std::vector<char> memory(20'000);
  std::map<const void*, std::size_t> expected;
  AddressIndex index;
  for (int i = 0; i < 30'000; ++i) {
    const void* const address = &memory[random() % memory.size()];
    ASSERT_EQ(index.find(address).has_value(), expected.contains(address));
    const auto [known, is_new] = expected.emplace(address, expected.size());
    ASSERT_EQ(index.insert(address), std::pair(known->second, is_new));
  }
}

TEST(Slabs, GiveAlignedMemoryThatOutlivesItsNeighbours) {
  std::minstd_rand random(3);
  std::vector<std::size_t> sizes(900);
  for (std::size_t& size : sizes) size = random() % (std::size_t{1} << random() % 21);
  std::vector<Memory> blocks;
  {
    Slabs slabs;
    for (const std::size_t size : sizes) slabs.expect(size);
    sizes.push_back(3 << 20);  // It was not announced.
    for (const std::size_t size : sizes) blocks.push_back(slabs.allocate(size));
  }
  for (std::size_t i = 0; i < sizes.size(); ++i) {
    const auto address = reinterpret_cast<std::uintptr_t>(blocks[i].get());
    ASSERT_EQ(address == 0, sizes[i] == 0);
    ASSERT_EQ(address % (sizes[i] < kAlignedFrom ? 16 : kCacheLine), 0);
    std::fill_n(blocks[i].get(), sizes[i], static_cast<std::byte>(i));
  }
  for (std::size_t i = 0; i < sizes.size(); i += 2) blocks[i].reset();
  for (std::size_t i = 1; i < sizes.size(); i += 2) {
    const std::byte* const first = blocks[i].get();
    ASSERT_EQ(std::count(first, first + sizes[i], static_cast<std::byte>(i)), sizes[i]) << i;
  }
}

#ifdef __linux__
TEST(Slabs, ALargeTensorGivesItsPagesBackAtOnce) {
  constexpr std::size_t kBytes = 3 << 20;
  Slabs slabs;
  for (int i = 0; i < 2; ++i) slabs.expect(kBytes);
  Memory freed = slabs.allocate(kBytes);
  const Memory kept = slabs.allocate(kBytes);
  ASSERT_EQ(kept.get(), freed.get() + kBytes);
  void* const pages = std::memset(freed.get(), 1, 2 * kBytes);
  const auto resident = [&] {
    std::vector<unsigned char> flags(kBytes / whole_pages(1));
    EXPECT_EQ(mincore(pages, kBytes, flags.data()), 0);
    return std::ranges::count_if(flags, [](unsigned char flag) { return (flag & 1) != 0; });
  };
  EXPECT_GT(resident(), 0);
  freed.reset();
  EXPECT_EQ(resident(), 0);
}
#endif

TEST(String, ACopyOutlivesTheTreeThatHoldsItsText) {
  for (const std::size_t length : {0, 5, 256, 257, 5000}) {
    const std::string text(length, 'x');
    auto tree = std::make_unique<Tree>();
    const String& held = *tree->add(text)->get<String>();
    String copy = held;
    EXPECT_NE(copy.data(), held.data());
    tree.reset();
    String moved = std::move(copy);
    EXPECT_EQ(std::string_view(moved), text);
    EXPECT_EQ(moved.release(), text);
    EXPECT_TRUE(moved.empty());
  }
}

}  // namespace
}  // namespace statedict::detail
