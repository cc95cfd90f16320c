// A laid-out file as bytes that can be read in any order, without being written anywhere first.
#pragma once

#include <map>

#include "base/crc32.hpp"
#include "formats/write.hpp"

namespace statedict::detail {

/// A frame holds the checksums of the tensors behind it, so the tensors are read twice: once to
/// make it, and once for their bytes.
class LayoutSource final : public Source {
 public:
  /// `layout` must outlive it. Throws what `write_layout` throws.
  LayoutSource(const FileLayout& layout, TransferOptions options);

  [[nodiscard]] const Written& written() const { return written_; }

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return layout_.size; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override;
  /// Once all of it has been read: throws if a tensor no longer fits its checksum. It may then be
  /// read again.
  void check_unchanged() const override;

 private:
  void read_slot(std::size_t slot, std::uint64_t offset, std::span<std::byte> out) const;

  const FileLayout& layout_;
  std::string name_;
  Written written_;
  std::map<std::uint64_t, std::string> frames_;  // These two go by offset.
  std::map<std::uint64_t, std::size_t> slots_;
  mutable std::vector<CrcCollector> crcs_;
};

}  // namespace statedict::detail
