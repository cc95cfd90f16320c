// Writes .npy, version 1, and .npz: a zip archive of one .npy for each value.
#include "formats/write.hpp"

#include <algorithm>
#include <set>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/dtypes.hpp"
#include "io/bytes.hpp"
#include "io/zip_writer.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

std::string npy_header(std::string_view descriptor, Extents shape) {
  std::string extents;
  for (const std::int64_t extent : shape) extents += std::to_string(extent) + ",";
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                                 descriptor, extents);
  // The values start at a multiple of 64 bytes, after a line break.
  constexpr std::size_t kPrefixBytes = 10;
  text.append(63 - (kPrefixBytes + text.size()) % 64, ' ');
  std::string header("\x93NUMPY\1\0", 8);
  append_little_endian(header, static_cast<std::uint16_t>(text.size() + 1));
  return header + text + '\n';
}

std::string npy_header(const Entry& entry) {
  const std::optional<std::string_view> descriptor = numpy_descriptor(entry.dtype());
  if (!descriptor) fail_dtype(entry, "NumPy");
  return npy_header(*descriptor, entry.shape());
}

// Numbers and text become arrays, as in numpy.savez. NumPy would cut NULs off the end of text.
bool fits_an_array(const Value& value) {
  if (const auto* text = value.get<String>()) return is_utf8(*text) && !text->ends_with('\0');
  const TensorPtr numbers = as_tensor(value);
  if (!numbers || numbers->dtype != DType::float64) return numbers != nullptr;
  const auto* list = value.get<Sequence>();
  return list != nullptr ? std::ranges::none_of(list->items, &Value::is<BigInteger>)
                         : !value.is<BigInteger>();
}

std::uint32_t first_code(std::string_view text) {
  const std::size_t length = utf8_length(text);
  std::uint32_t code =
      static_cast<unsigned char>(text[0]) & (length == 1 ? 0x7fU : 0x7fU >> length);
  for (const char next : text.substr(1, length - 1)) code = code << 6 | (next & 0x3fU);
  return code;
}

// The whole .npy file, which holds the text as UTF-32.
std::string npy_of_text(std::string_view text) {
  std::string codes;
  for (; !text.empty(); text.remove_prefix(utf8_length(text)))
    append_little_endian(codes, first_code(text));
  if (codes.empty()) codes.resize(4);
  return npy_header(fmt::format("<U{}", codes.size() / 4), {}) + codes;
}

// Zip tools take a name that ends in a slash for a folder, and one after "._" for macOS's clutter.
void expect_member_name(std::string_view name, std::set<std::string_view>& used) {
  const std::string_view last = name.substr(name.rfind('/') + 1);
  if (is_utf8(name) && name.find('\0') == std::string_view::npos && !last.empty() &&
      !last.starts_with("._") && used.insert(name).second)
    return;
  fail(ErrorKind::unsupported, "'{}' cannot be a name in a .npz file; remap it", printable(name));
}

}  // namespace

FileLayout lay_out_npy(const Checkpoint& plain, const LayoutOptions& /*options*/) {
  if (plain.entries().size() != 1) {
    fail(ErrorKind::unsupported,
         "a .npy file holds one tensor, and there are {}; select one, or write a .npz file",
         plain.entries().size());
  }
  const Entry& entry = plain.entries()[0];
  const std::string header = npy_header(entry);
  const TensorPtr& tensor = Internal::tensor(entry);
  return {.size = header.size() + tensor->nbytes(),
          .slots = {{entry.name(), tensor, header.size()}},
          .write_frame = [header](Sink& sink,
                                  std::span<const std::uint32_t>) { sink.write_text(0, header); },
          .checksums = false,
          .notes = note_plain_values(plain, "NumPy's format")};
}

FileLayout lay_out_npz(const Checkpoint& plain, const LayoutOptions& /*options*/) {
  struct Member {
    std::string header;
    std::uint64_t offset;
    std::uint64_t value_bytes;
  };
  std::vector<Member> members;
  ZipWriter zip;
  FileLayout layout{.notes = note_plain_values(plain, "NumPy's format", fits_an_array)};
  std::set<std::string_view> used;
  auto entry = plain.entries().begin();
  for (const Leaf& leaf : Internal::subtree(plain).names().leaves) {
    std::string header;
    TensorPtr tensor;
    if (leaf.value->is<TensorValue>()) {
      header = npy_header(*entry);
      tensor = Internal::tensor(*entry++);
    } else if (!fits_an_array(*leaf.value)) {
      continue;
    } else if (const auto* text = leaf.value->get<String>()) {
      header = npy_of_text(*text);
      tensor = shared({.shape = {0}});
    } else {
      tensor = as_tensor(*leaf.value);
      header = npy_header(numpy_descriptor(tensor->dtype).value_or(""), tensor->shape);
    }
    expect_member_name(leaf.name, used);
    const std::string name(leaf.name);
    const std::uint64_t offset = zip.add(name + ".npy", header.size() + tensor->nbytes());
    layout.slots.push_back({name, tensor, offset + header.size()});
    members.push_back({std::move(header), offset, tensor->nbytes()});
  }
  layout.size = zip.size();
  layout.write_frame = [zip = std::move(zip), members = std::move(members)](
                           Sink& sink, std::span<const std::uint32_t> value_crcs) {
    std::vector<std::uint32_t> crcs;
    for (const auto& [header, offset, value_bytes] : members) {
      sink.write_text(offset, header);
      CrcSegment member{0, header.size(), crc32_of(std::as_bytes(std::span(header)))};
      member.append({member.end, member.end + value_bytes, value_crcs[crcs.size()]});
      crcs.push_back(member.crc);
    }
    zip.write_frame(sink, crcs);
  };
  return layout;
}

}  // namespace statedict::detail
