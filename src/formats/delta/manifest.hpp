// A delta's list of what the checkpoint holds, as JSON. docs/stored-formats.md specifies it.
#pragma once

#include <map>

#include "formats/detect.hpp"
#include "statedict/checkpoint.hpp"

namespace statedict::detail {

/// The keys of a delta's safetensors header, and the version of the format.
inline constexpr std::string_view kDeltaKey = "statedict.delta";
inline constexpr std::string_view kDeltaVersion = "1";
inline constexpr std::string_view kDigestKey = "statedict.digest";
inline constexpr std::string_view kBaseKey = "statedict.base";

/// `plain` has no objects and no cycles.
std::string manifest_of(const Checkpoint& plain,
                        const std::map<std::string, std::string>& metadata);

/// Makes each tensor that is not tied to an earlier one, in order.
using MakeTensor = std::function<LazyTensor(const std::string& name, DType dtype, Dims shape)>;

/// Returns the root, and sets the tree's metadata. Throws `ErrorKind::corrupt`.
const Value* read_manifest(std::string_view text, Tree& tree, const MakeTensor& make);

}  // namespace statedict::detail
