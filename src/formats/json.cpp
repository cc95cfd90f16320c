#include "formats/json.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/fail.hpp"
#include "io/sources.hpp"

namespace statedict::detail {

std::string_view skip_text_padding(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

std::string plain_json(std::string_view bytes) {
  const bool big_endian = bytes.starts_with("\xfe\xff");
  if (!big_endian && !bytes.starts_with("\xff\xfe")) return std::string(skip_text_padding(bytes));
  std::string text;
  for (std::size_t at = 2; at + 1 < bytes.size(); at += 2) {
    const auto high = static_cast<unsigned char>(bytes[big_endian ? at : at + 1]);
    const auto low = static_cast<unsigned char>(bytes[big_endian ? at + 1 : at]);
    // Other characters occur only in strings, where the parser joins escaped surrogates for us.
    if (high == 0 && low < 0x80) {
      text += static_cast<char>(low);
    } else {
      text += fmt::format("\\u{:02x}{:02x}", high, low);
    }
  }
  return std::string(skip_text_padding(text));
}

std::string read_json_text(const Source& file, const Limits& limits) {
  if (file.size() > limits.header_bytes) {
    fail_limit(fmt::format("JSON of {} bytes", file.size()), "header_bytes", limits.header_bytes);
  }
  return plain_json(read_string(file, 0, file.size()));
}

}  // namespace statedict::detail
