// One item of a .distcp file, which is a whole torch.save file in the middle of it.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

/// The value that `item` holds.
const Value* read_item(const SourcePtr& item, OpenContext& context);

/// The tensor that `item` should hold. It is opened on the first read, since a checkpoint from
/// many ranks has a great many.
LazyTensor lazy_chunk(SourcePtr item, DType dtype, const Shape& shape, const OpenContext& context);

}  // namespace statedict::detail
