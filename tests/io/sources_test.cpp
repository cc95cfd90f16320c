#include "io/sources.hpp"

#include <gtest/gtest.h>
#include <zlib.h>

#include <random>

#include "base/crc32.hpp"
#include "io/bytes.hpp"
#include "io/file_source.hpp"
#include "io/inflate.hpp"
#include "io/zip.hpp"
#include "support/errors.hpp"
#include "support/files.hpp"

namespace statedict::detail {
namespace {

constexpr std::size_t kMiB = std::size_t{1} << 20;

SourcePtr source_of(std::string text) {
  const auto owner = std::make_shared<std::string>(std::move(text));
  return memory_source({owner, owner->data()}, owner->size(), "test");
}

std::string all_of(const SourcePtr& source) { return read_string(*source, 0, source->size()); }

std::string noise(std::size_t size) {
  std::string text(size, '\0');
  std::minstd_rand random(1);
  for (std::size_t at = 0; at < size; at += 16) text[at] = static_cast<char>(random() >> 8);
  return text;
}

std::string deflated(const std::string& text) {
  std::string out(compressBound(text.size()), '\0');
  uLongf size = out.size();
  EXPECT_EQ(compress2(reinterpret_cast<Bytef*>(out.data()), &size,
                      reinterpret_cast<const Bytef*>(text.data()), text.size(), 1),
            Z_OK);
  return out.substr(2, size - 6);  // Without zlib's header and checksum.
}

void expect_random_reads(const Source& source, const std::string& text, std::size_t longest) {
  std::minstd_rand random(2);
  for (int i = 0; i < 60; ++i) {
    const std::size_t offset = random() % text.size();
    const std::size_t size = std::min(random() % longest, text.size() - offset);
    ASSERT_TRUE(read_string(source, offset, size) == text.substr(offset, size)) << offset;
  }
}

class CountingSource final : public NestedSource {
 public:
  using NestedSource::NestedSource;
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    bytes += out.size();
    parent().read(offset, out);
  }
  mutable std::uint64_t bytes = 0;
};

TEST(FileSource, ReadsAnyRangeOfSeveralFiles) {
  const test::TempFolder folder;
  const std::string text = noise(300'000);
  test::write_file(folder / "a", text);
  test::write_file(folder / "b", "other");
  const SourcePtr file = file_source(folder / "a");
  EXPECT_EQ(all_of(file_source(folder / "b")), "other");
  std::string pieces;
  while (pieces.size() < text.size()) pieces += read_string(*file, pieces.size(), 100);
  EXPECT_TRUE(pieces == text);
  expect_random_reads(*file, text, 8000);
  EXPECT_ERROR(read_string(*file, text.size() - 1, 2), corrupt, "truncated");
}

TEST(FileSource, ASliceMapsAndNoticesAChange) {
  const test::TempFolder folder;
  test::write_file(folder / "a", "0123456789");
  const SourcePtr slice = slice_source(slice_source(file_source(folder / "a"), 2, 7), 1, 4);
  EXPECT_EQ(as_text({slice->map().get(), 4}), "3456");
  EXPECT_EQ(slice->name(), folder / "a");
  EXPECT_ERROR(slice_source(slice, 1, 4), corrupt, "truncated");
  EXPECT_NO_THROW(slice->check_unchanged());

  // Windows lets nobody truncate a file that is mapped.
#ifdef _WIN32
  test::write_file(folder / "b", "0123456789");
  const char* const name = "b";
  const SourcePtr cut = slice_source(file_source(folder / name), 3, 4);
#else
  const char* const name = "a";
  const SourcePtr& cut = slice;
#endif
  std::filesystem::resize_file(folder / name, 4);
  EXPECT_ERROR(cut->check_unchanged(), io, cut->name(), "changed");
  EXPECT_ERROR(all_of(cut), io, "truncated");
}

TEST(InflatedSource, ReadsAnyRangeAndRefusesAWrongSize) {
  for (const std::size_t size : {std::size_t{5000}, kMiB, 9 * kMiB}) {
    const std::string text = noise(size);
    const SourcePtr compressed = source_of(deflated(text));
    const SourcePtr source = inflated_source(compressed, size);
    expect_random_reads(*source, text, size / 8);
    EXPECT_TRUE(all_of(source) == text);
    EXPECT_ERROR(all_of(inflated_source(compressed, size - 1)), corrupt, "does not expand");
    EXPECT_ERROR(all_of(inflated_source(compressed, size + 1)), corrupt, "does not expand");
    EXPECT_ERROR(all_of(inflated_source(slice_source(compressed, 0, compressed->size() / 2), size)),
                 corrupt, "does not expand");
    EXPECT_ERROR(inflated_source(compressed, size << 20), corrupt, "does not expand");
  }
}

TEST(InflatedSource, ReadingBackwardsCostsAFewPasses) {
  constexpr std::size_t kChunks = 24;
  const std::string text = noise(kChunks * kMiB);
  const SourcePtr stream = source_of(deflated(text));
  const auto counted = std::make_shared<CountingSource>(stream, stream->size());
  const SourcePtr source = inflated_source(counted, text.size());
  for (std::size_t chunk = kChunks; chunk-- > 0;) {
    ASSERT_TRUE(read_string(*source, chunk * kMiB, kMiB) == text.substr(chunk * kMiB, kMiB));
  }
  EXPECT_LT(counted->bytes, 4 * stream->size());
}

// An archive of the records "a" and "b", whose directory a test can spoil before opening it.
class Zip : public testing::Test {
 protected:
  Zip() {
    for (const std::string name : {"a", "b"}) {
      const std::string data = name + " data";
      std::string& entry = entries.emplace_back("PK\1\2" + std::string(42, '\0') + name);
      set(entry, 16, crc32_of(std::as_bytes(std::span(data))));
      set(entry, 20, data.size());
      set(entry, 24, data.size());
      set(entry, 28, name.size());
      set(entry, 42, records.size());
      std::string header = "PK\3\4" + std::string(26, '\0') + name + "pad";
      set(header, 26, name.size() | 3 << 16);
      records += header + data;
    }
  }

  static void set(std::string& bytes, std::size_t offset, std::uint32_t field) {
    std::memcpy(bytes.data() + offset, &field, sizeof field);
  }

  [[nodiscard]] std::string read(std::string_view name) const {
    std::string end = "PK\5\6" + std::string(18, '\0');
    set(end, 8, count | count << 16);
    set(end, 12, entries[0].size() + entries[1].size());
    set(end, 16, records.size());
    const std::string comment = "PK\5\6 is the signature that ends an archive";
    const ZipArchive zip(source_of(records + entries[1] + entries[0] + end + comment));
    return all_of(zip.load(*zip.find(name), true));
  }

  std::string records;
  std::vector<std::string> entries;
  std::uint32_t count = 2;
};

TEST_F(Zip, TakesThePaddingFromTheLocalHeader) {
  EXPECT_EQ(read("a") + read("b"), "a datab data");
  records[28] = 4;
  EXPECT_ERROR(read("a"), corrupt, "broken header");
  EXPECT_EQ(read("b"), "b data");
}

TEST_F(Zip, RefusesOverlappingRecords) {
  set(entries[1], 42, 0);
  EXPECT_ERROR(read("a"), corrupt, "overlaps");
}

TEST_F(Zip, RefusesTwoRecordsOfOneName) {
  entries[1].back() = 'a';
  EXPECT_ERROR(read("a"), corrupt, "two records named a");
}

TEST_F(Zip, RefusesEncryption) {
  set(entries[1], 8, 1);
  EXPECT_ERROR(read("a"), unsupported, "b is encrypted");
}

TEST_F(Zip, RefusesFieldsThatLie) {
  set(entries[0], 16, 1);
  EXPECT_ERROR(read("a"), checksum, "record a");
  count = 3;
  EXPECT_ERROR(read("b"), corrupt, "2 of 3 records");
  set(entries[0], 24, 7);
  EXPECT_ERROR(read("b"), corrupt, "two sizes");
  set(entries[0], 28, 500);
  EXPECT_ERROR(read("b"), corrupt, "past the end");
}

}  // namespace
}  // namespace statedict::detail
