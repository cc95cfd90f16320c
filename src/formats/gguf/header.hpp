// Parses the header of one GGUF file, of any version and byte order.
#pragma once

#include "base/source.hpp"
#include "tree/value.hpp"

namespace statedict::detail::gguf {

struct TensorInfo {
  std::string name;
  Dims shape;  ///< In PyTorch's order.
  std::uint32_t type;
  std::uint64_t offset;  ///< From the start of the data.
};

struct Header {
  bool big_endian = false;
  /// The bytes of each are as a little-endian file of version 3 has them. No key comes twice.
  std::vector<TypedItem> metadata;
  std::vector<TensorInfo> tensors;
  std::uint64_t end = 0;
};

Header parse_header(const Source& file, const Limits& limits);

}  // namespace statedict::detail::gguf
