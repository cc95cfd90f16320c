// The parts of a tokenizer.json around its tokens: how it cleans text, splits it and frames it.
#pragma once

#include "hf/tokenizer/vocabulary.hpp"

namespace statedict::detail {

/// Whether it says which tokens go around a text, even if those are none.
bool has_frame(const Settings& file);
/// Such as "BPE". Early files do not name it.
std::string model_type_of(const Settings& file);

/// Sets the vocabulary's kind, splitter and switches, and the ids of the tokens that frame a text.
/// Throws `ErrorKind::unsupported` for a rule that it has no place for.
void read_rules(const Settings& file, Vocabulary& vocabulary);

/// A tokenizer.json without tokens, from which `read_rules` would give the same.
std::string usual_rules(const Vocabulary& vocabulary);

}  // namespace statedict::detail
