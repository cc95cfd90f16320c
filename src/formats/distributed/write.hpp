// Writes the folders of torch.distributed.checkpoint: a file of items for each rank, each item a
// whole torch.save file, and a pickle that says where they lie.
#pragma once

#include "formats/distributed/nesting.hpp"
#include "formats/write.hpp"
#include "io/destination.hpp"

namespace statedict::detail {

inline constexpr const char* kMetadataName = ".metadata";

/// A checkpoint, flattened as PyTorch's planner flattens it.
class DistributedItems {
 public:
  struct Chunk {
    std::size_t file;
    std::uint64_t offset;
    std::uint64_t length;
    Shape origin = {};
    Shape extents = {};
  };

  struct Item {
    std::string name;
    std::vector<Nesting::Step> path;
    const Value* value;
    TensorPtr tensor;  ///< Null for a plain value.
    Shape shape = {};  ///< Of the whole tensor, of which `tensor` may be a part.
    std::vector<Chunk> chunks = {};
  };

  /// `plain` is what `prepare_save` gives. Throws unless it is a dict. With `keeps_keys`, a dict
  /// whose keys would turn into text is one item.
  explicit DistributedItems(Checkpoint plain, bool keeps_keys = false);

  /// Has the item written as `part`, while its shape stays the whole one.
  void write_only(Item& item, LazyTensor part);

  /// One rank's file, with the items that are `wanted`. `places` gets the offset and the length of
  /// each item in turn, which are 0 for the others.
  FileLayout lay_out(const std::vector<bool>& wanted, std::vector<std::uint64_t>& places) const;
  /// The file of a save without ranks. It also gives each item its chunk.
  FileLayout lay_out_alone();

  /// The bytes of `.metadata`, once the items have their chunks.
  [[nodiscard]] std::string metadata(std::span<const std::string> files) const;

  std::vector<Item> items;

 private:
  void add(const Value& value, std::vector<Nesting::Step>& path);

  Checkpoint plain_;
  bool keeps_keys_;
  std::shared_ptr<Tree> tree_;  // That of `plain_`, and the parts.
  std::vector<std::string> notes_;
};

/// Each `generation` of a folder has names of its own, so that it never replaces a file in use.
std::string rank_file_name(int rank, std::uint64_t generation);
/// Nullopt for a name that is none of those.
std::optional<std::uint64_t> generation_of(std::string_view name);

/// The metadata is the index of the ranks' files.
CheckpointNames distributed_names();

}  // namespace statedict::detail
