// One item of a .distcp file, which is a whole torch.save file in the middle of it.
#pragma once

#include "formats/detect.hpp"
#include "io/pile.hpp"

namespace statedict::detail {

/// Gives an item's bytes, and may decompress them first. `admit` is told of each piece of those.
using ItemOpener = std::function<SourcePtr(const std::function<void(std::uint64_t)>& admit)>;

/// `pile` is where a compressed item is put, and null for any other.
ItemOpener item_opener(SourcePtr stored, std::shared_ptr<Pile> pile);

/// The value that `item` holds.
const Value* read_item(const SourcePtr& item, OpenContext& context);

/// The tensor that `item` should hold. It is opened on the first read, since a checkpoint from
/// many ranks has a great many.
LazyTensor lazy_chunk(SourcePtr stored, ItemOpener item, DType dtype, const Shape& shape,
                      const OpenContext& context);

}  // namespace statedict::detail
