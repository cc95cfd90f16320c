// Reads a zip archive's directory, and says where each record's bytes lie.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "base/name_index.hpp"
#include "base/table.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {

struct ZipRecord {
  std::string_view name;  ///< Valid while its archive lives.
  std::uint64_t header_offset = 0;
  std::uint64_t end = 0;  ///< Where the next record, or the directory, starts.
  std::uint64_t stored_size = 0;
  std::uint64_t size = 0;
  std::uint32_t crc = 0;
  std::uint16_t method = 0;

  [[nodiscard]] bool is_compressed() const { return method != 0; }
};

class RecordStorage;

/// Whether a file that starts with `head` is a zip archive.
bool is_zip(std::string_view head);

/// The sources and storages that it gives out do not need it, and read nothing until asked to.
class ZipArchive {
 public:
  /// Throws `ErrorKind::corrupt`, also for records that overlap or share a name, and
  /// `ErrorKind::unsupported` for encryption.
  explicit ZipArchive(SourcePtr source);
  ZipArchive(const ZipArchive&) = delete;
  ZipArchive& operator=(const ZipArchive&) = delete;
  ~ZipArchive() = default;

  /// Where it ends in its source, with its comment.
  [[nodiscard]] std::uint64_t end() const { return end_; }

  /// In the directory's order, folders included.
  [[nodiscard]] std::span<const ZipRecord> records() const { return records_; }
  /// One of `records()`, or null.
  [[nodiscard]] const ZipRecord* find(std::string_view name) const;

  /// The record's bytes, inflated if need be. Its checksum is the caller's business.
  [[nodiscard]] SourcePtr source(const ZipRecord& record) const;
  /// A copy in memory of a record whose size the caller has bounded. Throws `ErrorKind::checksum`
  /// if `verify`.
  [[nodiscard]] SourcePtr load(const ZipRecord& record, bool verify) const;
  /// Reads the record through, and throws `ErrorKind::checksum` unless its CRC is right.
  void check(const ZipRecord& record) const;
  /// No checksum covers a name, but its local header repeats it. Throws `ErrorKind::corrupt` if the
  /// two differ.
  void check_name(const ZipRecord& record) const;
  /// The record as a storage, which has its checksum if `verify`. `cause` is static text for
  /// `checksum_failure_cause`, or null for the usual one. One thread at a time calls it.
  [[nodiscard]] StoragePtr storage(const ZipRecord& record, bool verify,
                                   const char* cause = nullptr) const;

 private:
  SourcePtr source_;
  std::uint64_t end_ = 0;
  SourcePtr directory_;  // In memory.
  LongList<ZipRecord> records_;
  NameIndex index_{0};
  mutable std::shared_ptr<Table<RecordStorage>> storages_;
};

}  // namespace statedict::detail
