#include "formats/gguf/header.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/types.hpp"
#include "io/bytes.hpp"
#include "io/window_reader.hpp"
#include "tree/expansion_check.hpp"

namespace statedict::detail::gguf {
namespace {

class Parser {
 public:
  Parser(const Source& file, const Limits& limits) : file_(file), reader_(file), limits_(limits) {}

  Header run() {
    version_ = number<std::uint32_t>();
    // Only the version's bytes show the byte order.
    if ((version_ & 0xffff) == 0) {
      header_.big_endian = true;
      offset_ = kMagic.size();
      version_ = number<std::uint32_t>();
    }
    if (version_ < 1 || version_ > 3) {
      fail(ErrorKind::unsupported, "it has version {} of GGUF, and 1 to 3 are known", version_);
    }
    const std::uint64_t tensors = name_count();
    read_metadata(name_count());
    for (std::uint64_t i = 0; i < tensors; ++i) read_tensor_info();
    header_.end = offset_;
    return std::move(header_);
  }

 private:
  void expect_room(std::uint64_t bytes) const {
    if (!fits_within(offset_, bytes, file_.size())) {
      fail(ErrorKind::corrupt,
           "the file is truncated or damaged: its GGUF header does not end within its {} bytes",
           file_.size());
    }
    if (offset_ + bytes > limits_.header_bytes) {
      fail_limit("its GGUF header", "header_bytes", limits_.header_bytes);
    }
  }

  std::string_view take(std::uint64_t bytes) {
    expect_room(bytes);
    return reader_.at(std::exchange(offset_, offset_ + bytes), bytes);
  }

  // Appends numbers of `size` bytes, least significant byte first.
  void take_numbers(std::string& out, std::size_t size, std::uint64_t count) {
    const std::size_t start = out.size();
    out += take(size * count);
    for (std::size_t at = start; header_.big_endian && at < out.size(); at += size) {
      std::reverse(&out[at], &out[at] + size);
    }
  }

  template <class T>
  T number() {
    std::string bytes;
    take_numbers(bytes, sizeof(T), 1);
    return little_endian<T>(bytes);
  }

  // Version 1 has 32 bits for these.
  std::uint64_t wide() { return version_ == 1 ? number<std::uint32_t>() : number<std::uint64_t>(); }

  // Of things that take at least a byte each.
  std::uint64_t count() {
    const std::uint64_t count = wide();
    expect_room(count);
    return count;
  }

  std::uint64_t name_count() {
    const std::uint64_t names = count();
    if (names > limits_.names) fail_limit(kNamesText, "names", limits_.names);
    return names;
  }

  void take_values(std::string& out, std::uint32_t type, std::uint64_t values, int depth) {
    constexpr int kDeepest = 64;
    if ((visits_ += values) > limits_.visits) fail_limit(kVisitsText, "visits", limits_.visits);
    if (const std::optional<DType> dtype = number_type(type)) {
      return take_numbers(out, element_size(*dtype), values);
    }
    if (type != kString && type != kArray) {
      fail(ErrorKind::corrupt, "its GGUF header is damaged: {} is no type of metadata", type);
    }
    if (depth > kDeepest) fail(ErrorKind::limit, "its arrays nest more than {} deep", kDeepest);
    for (; values > 0; --values) {
      const std::uint32_t inner = type == kArray ? number<std::uint32_t>() : 0;
      const std::uint64_t length = count();
      if (type == kArray) append_little_endian(out, inner);
      append_little_endian(out, length);
      type == kArray ? take_values(out, inner, length, depth + 1) : void(out += take(length));
    }
  }

  void read_metadata(std::uint64_t items) {
    std::map<std::string, std::size_t> positions;
    for (; items > 0; --items) {
      TypedItem item{std::string(take(count())), number<std::uint32_t>(), {}};
      take_values(item.bytes, item.type, 1, 0);
      const auto [known, is_new] = positions.emplace(item.key, header_.metadata.size());
      if (is_new) {
        header_.metadata.push_back(std::move(item));
      } else if (const TypedItem& first = header_.metadata[known->second];
                 first.type != item.type || first.bytes != item.bytes) {
        fail(ErrorKind::corrupt, "its metadata gives {} two values", printable(item.key));
      }
    }
  }

  void read_tensor_info() {
    std::string name(take(count()));
    const auto rank = number<std::uint32_t>();
    if (rank > kMaxRank) {
      fail(ErrorKind::corrupt, "its GGUF header is damaged: {} has {} axes", printable(name), rank);
    }
    Dims shape(rank);
    for (std::size_t axis = rank; axis-- > 0;) shape[axis] = static_cast<std::int64_t>(wide());
    header_.tensors.push_back(
        {std::move(name), std::move(shape), number<std::uint32_t>(), number<std::uint64_t>()});
  }

  const Source& file_;
  WindowReader reader_;
  const Limits& limits_;
  Header header_;
  std::uint32_t version_ = 0;
  std::uint64_t offset_ = kMagic.size();
  std::uint64_t visits_ = 0;
};

}  // namespace

Header parse_header(const Source& file, const Limits& limits) { return Parser(file, limits).run(); }

}  // namespace statedict::detail::gguf
