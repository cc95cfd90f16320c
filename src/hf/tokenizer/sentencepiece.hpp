// Reads the file that SentencePiece trains.
#pragma once

#include "hf/tokenizer/vocabulary.hpp"

namespace statedict::detail {

/// Throws `ErrorKind::corrupt`.
Vocabulary read_sentencepiece(std::string_view bytes);

}  // namespace statedict::detail
