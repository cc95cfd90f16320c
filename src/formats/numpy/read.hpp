// Reads .npy: a magic number, a Python dict that describes one array, and its elements. An .npz
// file is a zip archive of them; see formats/bundle.hpp.
#pragma once

#include <string_view>

#include "formats/detect.hpp"

namespace statedict::detail {

bool is_npy(std::string_view head);

/// Numbers give a tensor, text nested lists, and objects whatever their pickle holds. `storage` has
/// the same bytes as `source`, and perhaps a checksum.
const Value* read_npy_array(const SourcePtr& file, StoragePtr storage, Tree& tree);

const Value* read_npy(const Candidate& file, OpenContext& context);

}  // namespace statedict::detail
