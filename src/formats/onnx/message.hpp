// Walks a protobuf message that lies in a file, and reads no more of it than its fields' headers.
#pragma once

#include <string>
#include <vector>

#include "io/window_reader.hpp"
#include "statedict/limits.hpp"

namespace statedict::detail::onnx {

struct ByteRange {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

struct ProtoField {
  std::uint32_t number;
  bool has_length;      ///< It is text, bytes, a message or packed numbers.
  std::uint64_t value;  ///< Of a number, as its bits.
  ByteRange content;    ///< Of one that has a length.
};

class ProtoFile {
 public:
  ProtoFile(SourcePtr source, const Limits& limits)
      : source_(std::move(source)), reader_(*source_), limits_(limits) {}

  /// Throws `ErrorKind::corrupt`, or `ErrorKind::limit` once too much has been read.
  template <class Visit>
  void for_each_field(ByteRange message, const Visit& visit) {
    while (message.size > 0) visit(take_field(message));
  }

  std::string text(const ProtoField& field);
  /// Of a StringStringEntryProto. `value_at` gets where the value lies.
  std::pair<std::string, std::string> key_and_value(const ProtoField& entry,
                                                    ByteRange* value_at = nullptr);
  /// Appends a repeated integer field's values, packed or not.
  void append_integers(const ProtoField& field, std::vector<std::int64_t>& out);

  /// Counts what is kept in memory against `Limits::header_bytes`.
  void charge(std::uint64_t bytes);

  [[nodiscard]] const SourcePtr& source() const { return source_; }

 private:
  ProtoField take_field(ByteRange& message);
  std::uint64_t take_varint(ByteRange& message);
  ByteRange take_bytes(ByteRange& message, std::uint64_t count) const;

  SourcePtr source_;
  WindowReader reader_;
  const Limits& limits_;
  std::uint64_t charged_ = 0;
};

}  // namespace statedict::detail::onnx
