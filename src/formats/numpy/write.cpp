// Writes .npy, version 1, and .npz: a zip archive of one .npy for each tensor.
#include "formats/write.hpp"

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/dtypes.hpp"
#include "io/bytes.hpp"
#include "io/zip_writer.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

std::string npy_header(const Entry& entry) {
  const std::optional<std::string_view> descriptor = numpy_descriptor(entry.dtype());
  if (!descriptor) fail_dtype(entry, "NumPy");
  std::string extents;
  for (const std::int64_t extent : entry.shape()) extents += std::to_string(extent) + ",";
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}), }}",
                                 *descriptor, extents);
  // The values start at a multiple of 64 bytes, after a line break.
  constexpr std::size_t kPrefixBytes = 10;
  text.append(63 - (kPrefixBytes + text.size()) % 64, ' ');
  std::string header("\x93NUMPY\1\0", 8);
  append_little_endian(header, static_cast<std::uint16_t>(text.size() + 1));
  return header + text + '\n';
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
  FileLayout layout{.notes = note_plain_values(plain, "NumPy's format")};
  for (const Entry& entry : plain.entries()) {
    if (!is_utf8(entry.name()) || entry.name().find('\0') != std::string::npos) {
      fail(ErrorKind::unsupported, "{} cannot be a name in a .npz file; remap it",
           printable(entry.name()));
    }
    const TensorPtr& tensor = Internal::tensor(entry);
    std::string header = npy_header(entry);
    const std::uint64_t offset = zip.add(entry.name() + ".npy", header.size() + tensor->nbytes());
    layout.slots.push_back({entry.name(), tensor, offset + header.size()});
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
