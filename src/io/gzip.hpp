// gzip and zlib around a whole file. Nothing tells their size or gives random access, so they are
// inflated once, from start to end.
#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "base/source.hpp"

namespace statedict::detail {

bool is_gzip(std::string_view head);
/// Other bytes pass this test by chance, once in a few thousand files.
bool is_zlib(std::string_view head);

/// Up to `most` of the first bytes inside. It stops at damage, and throws nothing for it.
std::string inflated_head(const Source& compressed, std::size_t most);

struct InflatedFile {
  SourcePtr bytes;    ///< A spool, under the file's name.
  std::uint64_t end;  ///< Of the compressed data in the file.
};

/// `admit` is told of each run of bytes before it is stored, and may throw. Throws
/// `ErrorKind::corrupt` or `ErrorKind::checksum`.
InflatedFile inflate_file(const Source& compressed, bool verify_checksums,
                          const std::function<void(std::uint64_t bytes)>& admit);

}  // namespace statedict::detail
