// Lays out a zip archive of stored records, whose bytes the caller writes, and frames them.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "io/sink.hpp"

namespace statedict::detail {

/// Times are fixed, so that equal records give equal bytes.
class ZipWriter {
 public:
  /// Returns where the record's bytes go: at a multiple of 64, so that they can be mapped.
  std::uint64_t add(std::string name, std::uint64_t size);
  /// Of the whole archive.
  [[nodiscard]] std::uint64_t size() const;
  /// Writes all but the records' bytes. `crcs` are theirs, in order.
  void write_frame(Sink& sink, std::span<const std::uint32_t> crcs) const;

 private:
  struct Record {
    std::string name;
    std::uint64_t header_offset;
    std::uint64_t size;
  };
  static std::string local_header(const Record& record, std::uint32_t crc);
  static std::string directory_entry(const Record& record, std::uint32_t crc);
  [[nodiscard]] std::string end_records() const;

  std::vector<Record> records_;
  std::uint64_t directory_offset_ = 0;
  std::uint64_t directory_size_ = 0;
};

}  // namespace statedict::detail
