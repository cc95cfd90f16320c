// What a delta stores of one chunk: its changed words, or all of them. docs/stored-formats.md
// specifies it.
#pragma once

#include <span>

#include "formats/delta/chunks.hpp"
#include "tensor/derived.hpp"

namespace statedict::detail {

/// No record is longer, since a plane that does not shrink is stored as it is.
inline constexpr std::size_t kLongestRecord = 2 * kChunkBytes + 64;

/// Encodes and decodes one chunk after another. Decoding throws `ErrorKind::corrupt`.
class RecordCoder {
 public:
  /// It borrows its memory from `inputs`.
  RecordCoder(DType dtype, KernelInputs& inputs);

  /// Where a record is put to be decoded. It has `kLongestRecord` bytes.
  [[nodiscard]] std::byte* room() const { return record_; }

  struct Record {
    std::span<const std::byte> bytes;  ///< In `room`. Empty if nothing has changed.
    bool is_whole = false;
  };
  /// `old` is the same chunk of the base, or null.
  Record encode(const std::byte* old, std::span<const std::byte> chunk);

  void decode_whole(std::span<const std::byte> record, std::span<std::byte> chunk);
  /// Makes the record's changes, or with `undo` takes them back. After an error it has made none.
  void patch(std::span<const std::byte> record, std::span<std::byte> chunk, bool undo = false);

 private:
  std::size_t width_;
  bool rotates_;
  std::byte* record_;
  std::byte* planes_;
  std::uint32_t* positions_;
};

}  // namespace statedict::detail
