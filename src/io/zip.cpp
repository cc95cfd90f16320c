#include "io/zip.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>
#include <utility>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"
#include "io/inflate.hpp"
#include "io/sources.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {
namespace {

// Signatures, sizes and field offsets are those of PKWARE's APPNOTE, section 4.3.
constexpr std::string_view kLocalHeader = "PK\3\4";
constexpr std::string_view kDirectoryEntry = "PK\1\2";
constexpr std::string_view kEnd = "PK\5\6";
constexpr std::string_view kEnd64 = "PK\6\6";
constexpr std::string_view kEnd64Locator = "PK\6\7";
constexpr std::size_t kLocalHeaderSize = 30;
constexpr std::size_t kDirectoryEntrySize = 46;
constexpr std::size_t kEndSize = 22;
constexpr std::size_t kEnd64Size = 56;
constexpr std::size_t kEnd64LocatorSize = 20;
constexpr std::size_t kLongestComment = 0xffff;
constexpr std::uint16_t kZip64Extra = 1;
constexpr std::uint32_t kInZip64Extra = 0xffffffff;
constexpr std::uint16_t kEncryptedFlag = 1;
constexpr std::uint16_t kStored = 0;
constexpr std::uint16_t kDeflated = 8;

constexpr auto u16 = little_endian<std::uint16_t>;
constexpr auto u32 = little_endian<std::uint32_t>;
constexpr auto u64 = little_endian<std::uint64_t>;

[[noreturn]] void fail_damaged(std::string_view what) {
  fail(ErrorKind::corrupt, "the zip archive is damaged or truncated: {}", what);
}

void check_crc(const ZipRecord& record, std::uint32_t crc) {
  if (crc == record.crc) return;
  fail(ErrorKind::checksum,
       "the record {} fails its CRC-32 checksum: the file is damaged; to read it regardless, set "
       "verify_checksums to false (--no-verify)",
       printable(record.name));
}

struct Directory {
  std::uint64_t offset;
  std::uint64_t size;
  std::uint64_t count;
  std::uint64_t archive_end = 0;
};

// Offsets count from an archive's own start, so those of a second one would lead into the first.
// `before` ends at `position`, where the last record `end` lies.
void refuse_second_archive(const Source& source, std::string_view before, std::string_view end,
                           std::uint64_t position) {
  std::uint64_t offset = u32(end, 16);
  std::uint64_t size = u32(end, 12);
  constexpr std::size_t kBothSize = kEnd64Size + kEnd64LocatorSize;
  if (before.size() >= kBothSize && before.substr(before.size() - kBothSize).starts_with(kEnd64)) {
    offset = u64(before, before.size() - kBothSize + 48);
    size = u64(before, before.size() - kBothSize + 40);
    position -= kBothSize;
  }
  if (!fits_within(offset, size, position) || position - size - offset < kEndSize) return;
  const std::uint64_t start = position - size - offset;
  const std::string seam = read_string(source, start - kEndSize, kEndSize + kLocalHeader.size());
  if (!seam.starts_with(kEnd) || !seam.ends_with(kLocalHeader)) return;
  fail(ErrorKind::corrupt,
       "it holds two zip archives or more, one after another, as saving twice to one open file "
       "makes; the last starts at byte {}, so cut the file there",
       start);
}

// `end` is the last record's fixed part, and `before` what comes before it.
std::optional<Directory> directory_at(const Source& source, std::string_view before,
                                      std::string_view end) {
  Directory directory{u32(end, 16), u32(end, 12), u16(end, 10)};
  const std::string_view locator =
      before.substr(before.size() - std::min(before.size(), kEnd64LocatorSize));
  if (locator.size() == kEnd64LocatorSize && locator.starts_with(kEnd64Locator)) {
    if (!fits_within(u64(locator, 8), kEnd64Size, source.size())) return std::nullopt;
    const std::string end64 = read_string(source, u64(locator, 8), kEnd64Size);
    if (!end64.starts_with(kEnd64)) return std::nullopt;
    directory = {u64(end64, 48), u64(end64, 40), u64(end64, 32)};
  }
  if (!fits_within(directory.offset, directory.size, source.size())) return std::nullopt;
  if (directory.size > 0 && (directory.size < kDirectoryEntrySize ||
                             read_string(source, directory.offset, 4) != kDirectoryEntry)) {
    return std::nullopt;
  }
  return directory;
}

// Nullopt if the archive's end record, with a comment of at most `comment` bytes, is not found.
std::optional<Directory> directory_within(const Source& source, std::size_t comment) {
  const auto length =
      std::min<std::uint64_t>(source.size(), kEnd64Size + kEnd64LocatorSize + kEndSize + comment);
  const std::string bytes = read_string(source, source.size() - length, length);
  const std::string_view tail = bytes;
  // The signature may also turn up in the comment.
  for (std::size_t at = tail.rfind(kEnd); at != std::string_view::npos;
       at = tail.substr(0, at).rfind(kEnd)) {
    if (tail.size() - at < kEndSize) continue;
    if (comment == 0 && tail.size() - at > kEndSize) break;
    const std::uint64_t position = source.size() - length + at;
    refuse_second_archive(source, tail.substr(0, at), tail.substr(at), position);
    if (std::optional<Directory> found =
            directory_at(source, tail.substr(0, at), tail.substr(at))) {
      found->archive_end = position + kEndSize + u16(tail, at + 20);
      return found;
    }
  }
  return std::nullopt;
}

Directory find_directory(const Source& source) {
  // Few archives have a comment, and reading the room for one shows in the time to open a model.
  for (const std::size_t comment : {std::size_t{0}, std::size_t{kLongestComment}}) {
    if (const std::optional<Directory> found = directory_within(source, comment)) return *found;
  }
  fail(ErrorKind::corrupt,
       "the file is truncated or damaged: it starts as a zip archive, but its {} bytes do not end "
       "with the directory; was a download or a save interrupted?",
       source.size());
}

// The extra field holds just those values that overflowed, in this order.
void read_zip64_fields(std::string_view extras, ZipRecord& record) {
  std::string_view fields;
  while (extras.size() >= 4 && fields.empty()) {
    const std::string_view body = extras.substr(4, u16(extras, 2));
    if (u16(extras, 0) == kZip64Extra) fields = body;
    extras.remove_prefix(4 + body.size());
  }
  for (std::uint64_t* value : {&record.size, &record.stored_size, &record.header_offset}) {
    if (*value != kInZip64Extra || fields.size() < 8) continue;
    *value = u64(fields, 0);
    fields.remove_prefix(8);
  }
}

ZipRecord take_entry(std::string_view& directory) {
  const std::string_view entry = directory;
  if (entry.size() < kDirectoryEntrySize || !entry.starts_with(kDirectoryEntry)) {
    fail_damaged("its directory has a broken entry");
  }
  const std::size_t extras = kDirectoryEntrySize + u16(entry, 28);
  const std::size_t length = extras + u16(entry, 30) + u16(entry, 32);
  if (length > entry.size()) fail_damaged("an entry reaches past the end of its directory");
  directory.remove_prefix(length);

  ZipRecord record{.name = entry.substr(kDirectoryEntrySize, u16(entry, 28)),
                   .header_offset = u32(entry, 42),
                   .stored_size = u32(entry, 20),
                   .size = u32(entry, 24),
                   .crc = u32(entry, 16),
                   .method = u16(entry, 10)};
  read_zip64_fields(entry.substr(extras, u16(entry, 30)), record);
  if ((u16(entry, 8) & kEncryptedFlag) != 0) {
    fail(ErrorKind::unsupported, "the zip record {} is encrypted; unpack it with its password",
         printable(record.name));
  }
  if (record.method == kStored && record.size != record.stored_size) {
    fail_damaged(fmt::format("the record {} has two sizes", printable(record.name)));
  }
  return record;
}

// Gives each record the room up to the next one. Records that overlap would multiply the work.
void bound_records(std::span<ZipRecord> records, std::uint64_t directory_offset) {
  std::vector<ZipRecord*> ordered;
  ordered.reserve(records.size());
  for (ZipRecord& record : records) ordered.push_back(&record);
  const auto by_offset = &ZipRecord::header_offset;
  if (!std::ranges::is_sorted(ordered, {}, by_offset)) std::ranges::sort(ordered, {}, by_offset);
  std::uint64_t end = directory_offset;
  for (; !ordered.empty(); ordered.pop_back()) {
    ZipRecord& record = *ordered.back();
    if (!fits_within(record.header_offset, kLocalHeaderSize, end) ||
        !fits_within(record.header_offset + kLocalHeaderSize, record.stored_size, end)) {
      fail_damaged(fmt::format("the record {} overlaps what follows it", printable(record.name)));
    }
    record.end = std::exchange(end, record.header_offset);
  }
}

}  // namespace

// Where a record's bytes start. Only its local header tells, so that is read on first use.
class DataOffset {
 public:
  explicit DataOffset(const ZipRecord& record)
      : header_(record.header_offset), latest_(record.end - record.stored_size) {}

  [[nodiscard]] std::uint64_t in(const Source& archive) const {
    if (const std::uint64_t known = known_.load(std::memory_order_relaxed)) return known;
    std::array<std::byte, kLocalHeaderSize> bytes{};
    archive.read(header_, bytes);
    const std::string_view header = as_text(bytes);
    const std::uint64_t offset = header_ + kLocalHeaderSize + u16(header, 26) + u16(header, 28);
    if (!header.starts_with(kLocalHeader) || offset > latest_) {
      fail_damaged(fmt::format("the record at offset {} has a broken header", header_));
    }
    known_.store(offset, std::memory_order_relaxed);
    return offset;
  }

  // The header, and the bytes wherever it may put them.
  void foresee(const Source& archive, std::uint64_t begin, std::uint64_t end,
               const Foresee& tell) const {
    archive.foresee(header_, header_ + kLocalHeaderSize, tell);
    archive.foresee(header_ + begin, latest_ + end, tell);
  }

 private:
  std::uint64_t header_;
  std::uint64_t latest_;
  mutable std::atomic<std::uint64_t> known_{0};
};

namespace {

class RecordSource final : public SliceSource {
 public:
  RecordSource(SourcePtr archive, const ZipRecord& record)
      : SliceSource(std::move(archive), record.stored_size), offset_(record) {}

  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const override {
    offset_.foresee(parent(), begin, end, tell);
  }

 private:
  [[nodiscard]] std::uint64_t start() const override { return offset_.in(parent()); }

  DataOffset offset_;
};

}  // namespace

// A stored record reads from the archive itself, which spares each tensor a source of its own.
class RecordStorage final : public SourceStorage {
 public:
  RecordStorage(SourcePtr source, const ZipRecord& record, bool verify, const char* cause)
      : SourceStorage(std::move(source), 0, record.size,
                      verify ? std::optional(record.crc) : std::nullopt),
        offset_(record),
        cause_(cause),
        stored_(record.method == kStored) {}

  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const override {
    stored_ ? offset_.foresee(*source(), begin, end, tell) : source()->foresee(begin, end, tell);
  }

  [[nodiscard]] std::string checksum_failure_cause() const override {
    return cause_ != nullptr ? cause_ : SourceStorage::checksum_failure_cause();
  }

 private:
  [[nodiscard]] std::uint64_t start() const override { return stored_ ? offset_.in(*source()) : 0; }

  DataOffset offset_;
  const char* cause_;
  bool stored_;
};

bool is_zip(std::string_view head) {
  return head.starts_with(kLocalHeader) || head.starts_with(kEnd);
}

ZipArchive::ZipArchive(SourcePtr source) : source_(std::move(source)) {
  const Directory directory = find_directory(*source_);
  end_ = directory.archive_end;
  directory_ = loaded_source(*source_, directory.offset, directory.size);
  records_.reserve(std::min(directory.count, directory.size / kDirectoryEntrySize));
  std::string_view rest = as_text({directory_->address(), directory_->size()});
  while (!rest.empty()) records_.push_back(take_entry(rest));
  // Writers without zip64 let the count wrap around.
  if (records_.size() != directory.count && (records_.size() & 0xffff) != directory.count) {
    fail_damaged(
        fmt::format("its directory lists {} of {} records", records_.size(), directory.count));
  }
  bound_records(records_, directory.offset);
  index_ = NameIndex(records_.size());
  for (std::size_t i = 0; i < records_.size(); ++i) {
    if (i + NameIndex::kAhead < records_.size())
      index_.prefetch(records_[i + NameIndex::kAhead].name);
    if (index_.insert(records_[i].name, i)) {
      fail(ErrorKind::corrupt, "the zip archive has two records named {}",
           printable(records_[i].name));
    }
  }
}

const ZipRecord* ZipArchive::find(std::string_view name) const {
  const std::optional<std::size_t> position = index_.find(name);
  return position ? &records_[*position] : nullptr;
}

SourcePtr ZipArchive::source(const ZipRecord& record) const {
  if (record.method != kStored && record.method != kDeflated) {
    fail(ErrorKind::unsupported,
         "the zip record {} is compressed with method {}, and only deflate is read; unpack the "
         "archive and zip it again",
         printable(record.name), record.method);
  }
  SourcePtr stored = std::make_shared<RecordSource>(source_, record);
  return record.method == kStored ? stored : inflated_source(std::move(stored), record.size);
}

SourcePtr ZipArchive::load(const ZipRecord& record, bool verify) const {
  SourcePtr bytes = loaded_source(*source(record), 0, record.size);
  if (verify) check_crc(record, crc32_of({bytes->address(), bytes->size()}));
  return bytes;
}

void ZipArchive::check(const ZipRecord& record) const {
  const SourcePtr bytes = source(record);
  std::vector<std::byte> buffer(std::min<std::uint64_t>(record.size, 1 << 20));
  std::uint32_t crc = 0;
  for (std::uint64_t offset = 0; offset < record.size; offset += buffer.size()) {
    buffer.resize(std::min<std::uint64_t>(buffer.size(), record.size - offset));
    bytes->read(offset, buffer);
    crc = crc32_of(buffer, crc);
  }
  check_crc(record, crc);
}

void ZipArchive::check_name(const ZipRecord& record) const {
  const std::string header =
      read_string(*source_, record.header_offset, kLocalHeaderSize + record.name.size());
  if (u16(header, 26) != record.name.size() || !header.ends_with(record.name)) {
    fail_damaged(
        fmt::format("the record {} has another name in its header", printable(record.name)));
  }
}

StoragePtr ZipArchive::storage(const ZipRecord& record, bool verify, const char* cause) const {
  if (record.method == kStored) return add_shared_row(storages_, source_, record, verify, cause);
  return std::make_shared<RecordStorage>(source(record), record, verify, cause);
}

}  // namespace statedict::detail
