// SHA-256 and its HMAC (FIPS 180-4, RFC 2104), for the few hundred bytes that a signature covers. A
// cryptographic library for this alone would be larger than all of statedict.
#pragma once

#include <string>
#include <string_view>

namespace statedict::detail {

/// Both give 32 raw bytes.
std::string sha256(std::string_view data);
std::string hmac_sha256(std::string key, std::string_view data);

}  // namespace statedict::detail
