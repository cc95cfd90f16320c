// Prepares JSON text as editors and shells save it for a parser that takes only plain UTF-8.
#pragma once

#include <simdjson.h>

#include <string>
#include <string_view>

#include "base/source.hpp"
#include "statedict/limits.hpp"
#include "tensor/shape.hpp"

namespace statedict::detail {

/// `text` without a UTF-8 byte order mark and white space in front.
std::string_view skip_text_padding(std::string_view text);

/// The same JSON in UTF-8, without padding in front. It may be UTF-16 with a byte order mark, as
/// Windows PowerShell writes it.
std::string plain_json(std::string_view bytes);

/// All of a JSON file, as `plain_json`. Throws past `Limits::header_bytes`.
std::string read_json_text(const Source& file, const Limits& limits);

}  // namespace statedict::detail
