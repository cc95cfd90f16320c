#include "transfer/checksum_ledger.hpp"

#include <algorithm>
#include <functional>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

// Scattered reads below this are not recorded: the list would grow with the file.
constexpr std::size_t kShortestSegment = std::size_t{64} << 10;

void check(const ChecksumLedger::Record& whole) {
  const Storage& storage = *whole.storage;
  if (whole.segment.crc == storage.checksum()) return storage.mark_verified();
  const Source* const source = storage.source();
  if (source != nullptr) source->check_unchanged();
  fail(ErrorKind::checksum,
       "{} has a wrong checksum (CRC-32 {:08x}, where {} gives {:08x}): {}; verify_checksums = "
       "false (--no-verify) reads it anyway",
       printable(whole.tensor), whole.segment.crc, source != nullptr ? source->name() : "the file",
       storage.checksum().value_or(0), storage.checksum_failure_cause());
}

}  // namespace

void ChecksumLedger::note(const Storage& storage, std::uint64_t offset,
                          std::span<const std::byte> bytes, std::string_view tensor) {
  if (!wants(storage)) return;
  const bool known = !records_.empty() && records_.back().storage == &storage;
  if (!known || records_.back().segment.end != offset) {
    if (known && bytes.size() < kShortestSegment) return;
    records_.push_back({&storage, {offset, offset, 0}, tensor});
  }
  CrcSegment& segment = records_.back().segment;
  segment.crc = crc32_of(bytes, segment.crc);
  segment.end += bytes.size();
  if (segment.begin == 0 && segment.end == storage.size()) {
    check(records_.back());
    records_.pop_back();
  }
}

void ChecksumLedger::take_over(ChecksumLedger& other) {
  records_.insert(records_.end(), other.records_.begin(), other.records_.end());
  other.records_.clear();
}

void ChecksumLedger::sort() {
  std::ranges::sort(records_, [](const Record& a, const Record& b) {
    if (a.storage != b.storage) return std::less<>{}(a.storage, b.storage);
    return a.segment.begin != b.segment.begin ? a.segment.begin < b.segment.begin
                                              : a.segment.end > b.segment.end;
  });
}

std::vector<ChecksumLedger::Record> ChecksumLedger::gaps(std::uint64_t most) {
  std::erase_if(records_, [](const Record& record) { return record.storage->verified(); });
  sort();
  std::vector<Record> kept;
  std::vector<Record> gaps;
  std::uint64_t covered = 0;
  const auto skip_to = [&](const Record& record, std::uint64_t end) {
    // Threads cannot share compressed bytes out.
    const std::uint64_t step = is_sequential(*record.storage) ? end - covered : most;
    for (; covered < end; covered = gaps.back().segment.end) {
      gaps.push_back({record.storage, {covered, std::min(end, covered + step)}, record.tensor});
    }
  };
  for (std::size_t i = 0; i < records_.size(); ++i) {
    const Record& record = records_[i];
    // The CRC of a segment that overlaps an earlier one is of no use.
    if (record.segment.begin >= covered && record.segment.begin < record.segment.end) {
      skip_to(record, record.segment.begin);
      kept.push_back(record);
      covered = record.segment.end;
    }
    if (i + 1 == records_.size() || records_[i + 1].storage != record.storage) {
      skip_to(record, record.storage->size());
      covered = 0;
    }
  }
  records_ = std::move(kept);
  return gaps;
}

void ChecksumLedger::settle() {
  sort();
  for (auto record = records_.begin(); record != records_.end();) {
    Record whole{record->storage, {}, record->tensor};
    for (; record != records_.end() && record->storage == whole.storage; ++record) {
      whole.segment.append(record->segment);
    }
    check(whole);
  }
  records_.clear();
}

}  // namespace statedict::detail
