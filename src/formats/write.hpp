// Writes a checkpoint as one file. A format only says where each tensor's bytes go and what frames
// them; transfer moves the bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "io/sink.hpp"
#include "statedict/checkpoint.hpp"
#include "statedict/format.hpp"
#include "transfer/out_of_range.hpp"
#include "transfer/transfer.hpp"

namespace statedict::detail {

struct Value;

struct FileLayout {
  struct Slot {
    std::string name;
    TensorPtr tensor;
    std::uint64_t offset;  ///< Of its row-major bytes.
  };

  std::uint64_t size = 0;
  std::vector<Slot> slots = {};
  /// Writes every byte outside the slots, given the CRC-32 of each.
  std::function<void(Sink& sink, std::span<const std::uint32_t> crcs)> write_frame = {};
  bool checksums = true;  ///< Whether `write_frame` needs them.
  /// For a shard: what tells it from its namesake in another save, given the same CRCs.
  std::function<std::string(std::span<const std::uint32_t> crcs)> shard_id = {};
  /// What the format could not keep.
  std::vector<std::string> notes = {};
  /// What was lost already, by a format that reads the tensors to lay them out.
  OutOfRange lost = {};
};

struct LayoutOptions {
  std::map<std::string, std::string> metadata = {};
  /// Set for a shard: the whole checkpoint's `encode_tree` in the first of safetensors, or "".
  std::optional<std::string> shard_of = {};
  /// The name of an empty record in a PyTorch file, by which its writer knows it again.
  const char* mark = nullptr;
  /// For a delta: its base, and how the tensors are read.
  std::optional<Checkpoint> base = {};
  TransferOptions transfer = {};
};

/// `plain` has no objects and no cycles; see save/prepare.hpp. Throws `ErrorKind::unsupported` for
/// a tensor that the format cannot hold, and an unreadable tensor's failure.
FileLayout lay_out(Format format, const Checkpoint& plain, const LayoutOptions& options = {});

struct Written {
  std::vector<std::uint32_t> crcs;  ///< Of each slot.
  OutOfRange out_of_range;
};

/// Writes all `layout.size` bytes.
Written write_layout(const FileLayout& layout, Sink& sink, TransferOptions options = {});

// One function for each format, which formats/table.cpp lists.
FileLayout lay_out_pytorch(const Checkpoint& plain, const LayoutOptions& options);
FileLayout lay_out_safetensors(const Checkpoint& plain, const LayoutOptions& options);
FileLayout lay_out_npz(const Checkpoint& plain, const LayoutOptions& options);
FileLayout lay_out_gguf(const Checkpoint& plain, const LayoutOptions& options);
FileLayout lay_out_delta(const Checkpoint& plain, const LayoutOptions& options);
FileLayout lay_out_npy(const Checkpoint& plain, const LayoutOptions& options);

/// For a format that holds only tensors, and the plain values that `is_kept`. Throws if another
/// value would be lost, and returns the note for those that are None or empty.
std::vector<std::string> note_plain_values(const Checkpoint& plain, std::string_view format,
                                           bool (*is_kept)(const Value& value) = nullptr);

/// Adds a quantized tensor that is written as its values to `names`. If a transform made its
/// blocks, it throws instead, saying `why` they are lost.
void note_lost_blocks(const Entry& entry, std::string_view why, std::vector<std::string>& names);
std::string lost_blocks_text(std::span<const std::string> names);

/// Throws the error for a tensor whose dtype the format lacks.
[[noreturn]] void fail_dtype(const Entry& entry, std::string_view format);

}  // namespace statedict::detail
