#include "formats/numpy/read.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/notes.hpp"
#include "formats/numpy/array.hpp"
#include "formats/pytorch/read.hpp"
#include "io/bytes.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";
constexpr std::size_t kLengthOffset = 8;

struct Header {
  std::string descriptor;
  bool fortran_order = false;
  Shape shape;
  std::uint64_t end = 0;
};

// Reads {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } in any order and spacing.
class HeaderParser {
 public:
  explicit HeaderParser(std::string_view text) : text_(text), rest_(text) {}

  Header parse() {
    std::optional<std::string_view> descriptor;
    std::optional<bool> fortran_order;
    std::optional<Shape> shape;
    expect(take("{"));
    while (!take("}")) {
      const std::string_view key = quoted();
      expect(take(":"));
      if (key == "descr" && !descriptor) {
        descriptor = next_is("[") ? bracketed() : quoted();
      } else if (key == "fortran_order" && !fortran_order) {
        fortran_order = take("True");
        expect(*fortran_order || take("False"));
      } else {
        expect(key == "shape" && !shape);
        shape = extents();
      }
      expect(take(",") || next_is("}"));
    }
    if (!descriptor || !fortran_order || !shape) fail_header();
    return {std::string(*descriptor), *fortran_order, *std::move(shape)};
  }

 private:
  [[noreturn]] void fail_header() const {
    fail(ErrorKind::corrupt, "its NumPy header is damaged: {}",
         printable(text_.substr(0, text_.find_last_not_of(" \n") + 1), 200));
  }
  void expect(bool met) const {
    if (!met) fail_header();
  }

  std::string_view advance(std::size_t count) {
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(taken.size());
    return taken;
  }
  bool next_is(std::string_view token) {
    advance(rest_.find_first_not_of(" \t\r\n"));
    return rest_.starts_with(token);
  }
  bool take(std::string_view token) { return next_is(token) && !advance(token.size()).empty(); }

  std::string_view quoted() {
    expect(next_is("'") || next_is("\""));
    const char quote = advance(1)[0];
    std::size_t length = 0;
    while (length < rest_.size() && rest_[length] != quote) length += rest_[length] == '\\' ? 2 : 1;
    const std::string_view text = advance(length);
    expect(!advance(1).empty());
    return text;
  }

  // The fields of a record, which are only ever shown.
  std::string_view bracketed() {
    const std::string_view start = rest_;
    advance(1);
    for (std::size_t depth = 1; depth > 0;) {
      advance(rest_.find_first_of("[]'\""));
      if (take("[")) {
        ++depth;
      } else if (take("]")) {
        --depth;
      } else {
        quoted();
      }
    }
    return start.substr(0, start.size() - rest_.size());
  }

  Shape extents() {
    Shape shape;
    expect(take("("));
    while (!take(")")) {
      const auto extent = parse_index(advance(rest_.find_first_not_of("0123456789")));
      if (!extent || shape.size() == kMaxRank) fail_header();
      shape.push_back(static_cast<std::int64_t>(*extent));
      take("L");  // Python 2's long.
      expect(take(",") || next_is(")"));
    }
    expect(checked_numel(shape).has_value());
    return shape;
  }

  std::string_view text_;
  std::string_view rest_;
};

Header read_header(const Source& source, const Limits& limits) {
  const int version = static_cast<unsigned char>(read_string(source, kMagic.size(), 1)[0]);
  if (version < 1 || version > 3) {
    fail(ErrorKind::unsupported, "it has version {} of NumPy's format, and 1 to 3 are known",
         version);
  }
  const std::size_t width = version == 1 ? 2 : 4;
  const auto length =
      little_endian<std::uint32_t>(read_string(source, kLengthOffset, width).append(2, '\0'));
  check_range(source, kLengthOffset + width, length);
  if (length > limits.header_bytes) {
    fail_limit(fmt::format("its header of {} bytes", length), "header_bytes", limits.header_bytes);
  }
  Header header = HeaderParser(read_string(source, kLengthOffset + width, length)).parse();
  header.end = kLengthOffset + width + length;
  return header;
}

}  // namespace

bool is_npy(std::string_view head) { return head.starts_with(kMagic); }

const Value* read_npy_array(const SourcePtr& file, StoragePtr storage, Tree& tree) {
  const Source& source = *file;
  const Header header = read_header(source, tree.limits);
  const NumpyType type = parse_numpy_type(header.descriptor).value_or(NumpyType{});
  if (type.kind == 'O') return read_bare_pickle(file, header.end, tree);
  if (!type.dtype && !type.is_text()) {
    return tree.add(unreadable_tensor(
        DType::bits8, header.shape, ErrorKind::unsupported,
        fmt::format("its NumPy dtype {} is none that a tensor can have; convert it in Python",
                    printable(header.descriptor, 120))));
  }
  const std::uint64_t bytes =
      checked_multiply(static_cast<std::uint64_t>(numel(header.shape)), type.size).value_or(-1);
  check_range(source, header.end, bytes);
  if (header.end + bytes < source.size()) note_rest(source, header.end + bytes, "array", tree);
  const Shape strides = numpy_strides(header.shape, header.fortran_order);
  if (type.dtype) {
    return tree.add(strided_tensor(std::move(storage), *type.dtype, header.shape, strides,
                                   header.end, {.big_endian = type.big_endian}));
  }
  if (bytes > tree.limits.pickle_bytes) {
    fail_limit(fmt::format("its text of {} bytes", bytes), "pickle_bytes",
               tree.limits.pickle_bytes);
  }
  const SourcePtr text = loaded_source(source, header.end, bytes);
  tree.copy_allowance += 2 * sizeof(Value) * bytes;
  return tree.add(text_array(type, header.shape, strides, as_text({text->address(), bytes}), tree));
}

const Value* read_npy(const Candidate& file, OpenContext& context) {
  return read_npy_array(file.source,
                        std::make_shared<SourceStorage>(file.source, 0, file.source->size()),
                        context.tree);
}

}  // namespace statedict::detail
