#include "io/zip_writer.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/bytes.hpp"

namespace statedict::detail {
namespace {

using std::uint16_t;
using std::uint32_t;
using std::uint64_t;

constexpr uint64_t kAlignment = 64;
// A field with all bits set says that the value is in a zip64 record.
constexpr uint64_t kFull32 = 0xffffffff;
constexpr uint64_t kFull16 = 0xffff;
constexpr uint16_t kPlainVersion = 20;
constexpr uint16_t kZip64Version = 45;
constexpr uint16_t kUtf8Names = 1 << 11;
constexpr uint16_t kFirstDate = 1 << 5 | 1;  // 1980-01-01

uint32_t capped(uint64_t value) { return static_cast<uint32_t>(std::min(value, kFull32)); }

// An extra field with those of the values that overflow their usual place.
std::string zip64_extra(std::initializer_list<uint64_t> values) {
  std::string fields;
  for (const uint64_t value : values) {
    if (value >= kFull32) append_little_endian(fields, value);
  }
  std::string extra;
  if (!fields.empty())
    append_little_endian(extra, uint16_t{1}, static_cast<uint16_t>(fields.size()));
  return extra + fields;
}

// The fields that a local header and a directory entry share.
void append_description(std::string& out, const std::string& name, uint64_t size, uint32_t crc,
                        std::size_t extra_size, bool zip64) {
  append_little_endian(out, zip64 ? kZip64Version : kPlainVersion, kUtf8Names, uint16_t{0},
                       uint16_t{0}, kFirstDate, crc, capped(size), capped(size),
                       static_cast<uint16_t>(name.size()), static_cast<uint16_t>(extra_size));
}

}  // namespace

uint64_t ZipWriter::add(std::string name, uint64_t size) {
  if (name.size() > kFull16) {
    fail(ErrorKind::unsupported, "the name {} is too long for a zip archive", printable(name, 80));
  }
  const Record& record = records_.emplace_back(Record{std::move(name), directory_offset_, size});
  const uint64_t offset = record.header_offset + local_header(record, 0).size();
  directory_offset_ = offset + size;
  directory_size_ += directory_entry(record, 0).size();
  return offset;
}

uint64_t ZipWriter::size() const {
  return directory_offset_ + directory_size_ + end_records().size();
}

void ZipWriter::write_frame(Sink& sink, std::span<const uint32_t> crcs) const {
  std::string directory;
  directory.reserve(directory_size_);
  for (std::size_t i = 0; i < records_.size(); ++i) {
    sink.write_text(records_[i].header_offset, local_header(records_[i], crcs[i]));
    directory += directory_entry(records_[i], crcs[i]);
  }
  sink.write_text(directory_offset_, directory += end_records());
}

std::string ZipWriter::local_header(const Record& record, uint32_t crc) {
  constexpr uint64_t kFixedBytes = 30;
  std::string extra = zip64_extra({record.size, record.size});
  const bool zip64 = !extra.empty();
  // PyTorch pads with an extra field named "FB".
  const uint64_t end = record.header_offset + kFixedBytes + record.name.size() + extra.size() + 4;
  const auto padding = static_cast<uint16_t>((kAlignment - end % kAlignment) % kAlignment);
  append_little_endian(extra += "FB", padding);
  extra.append(padding, 'Z');

  std::string out = "PK\3\4";
  append_description(out, record.name, record.size, crc, extra.size(), zip64);
  return (out += record.name) += extra;
}

std::string ZipWriter::directory_entry(const Record& record, uint32_t crc) {
  const std::string extra = zip64_extra({record.size, record.size, record.header_offset});
  std::string out = "PK\1\2";
  append_little_endian(out, kZip64Version);
  append_description(out, record.name, record.size, crc, extra.size(), !extra.empty());
  // No comment, disk or attributes.
  append_little_endian(out, uint16_t{0}, uint16_t{0}, uint16_t{0}, uint32_t{0},
                       capped(record.header_offset));
  return (out += record.name) += extra;
}

std::string ZipWriter::end_records() const {
  const uint64_t count = records_.size();
  std::string out;
  if (count >= kFull16 || directory_offset_ >= kFull32 || directory_size_ >= kFull32) {
    constexpr uint64_t kRestOfRecord = 44;
    append_little_endian(out += "PK\6\6", kRestOfRecord, kZip64Version, kZip64Version, uint32_t{0},
                         uint32_t{0}, count, count, directory_size_, directory_offset_);
    append_little_endian(out += "PK\6\7", uint32_t{0}, directory_offset_ + directory_size_,
                         uint32_t{1});
  }
  const auto short_count = static_cast<uint16_t>(std::min(count, kFull16));
  append_little_endian(out += "PK\5\6", uint32_t{0}, short_count, short_count,
                       capped(directory_size_), capped(directory_offset_), uint16_t{0});
  return out;
}

}  // namespace statedict::detail
