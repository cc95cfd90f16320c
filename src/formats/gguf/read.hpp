// Reads GGUF: one file, or the parts of a split one.
#pragma once

#include "formats/detect.hpp"

namespace statedict::detail {

bool is_gguf(std::string_view head);

/// Given the first part of a split file, it reads the others from beside it.
const Value* read_gguf(const Candidate& file, OpenContext& context);

/// "m-00001-of-00003.gguf" for "m-00002-of-00003.gguf". Nullopt for a name that is no part's.
std::optional<std::string> first_gguf_part(std::string_view name);

/// Throws if the tree is one part of a split model, which would pass for a model once rewritten.
void refuse_later_gguf_part(const Tree& tree);

}  // namespace statedict::detail
