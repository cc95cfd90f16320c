#include "io/tar.hpp"

#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

// Sizes and field offsets are those of POSIX's ustar header.
constexpr std::size_t kBlock = 512;
constexpr std::size_t kChecksumOffset = 148;
constexpr std::size_t kChecksumSize = 8;
constexpr std::size_t kTypeOffset = 156;
constexpr std::uint64_t kLargestExtension = std::uint64_t{1} << 20;

std::string_view until_zero(std::string_view field) { return field.substr(0, field.find('\0')); }

// Octal digits, or with the top bit set binary, most significant first.
std::optional<std::uint64_t> number(std::string_view field) {
  const bool binary = field[0] == '\x80';
  std::uint64_t value = 0;
  for (const char digit : binary ? field.substr(1) : until_zero(field)) {
    if (!binary && digit == ' ') continue;
    if ((!binary && (digit < '0' || digit > '7')) || (value >> 55) != 0) return std::nullopt;
    value = binary ? value * 256 + static_cast<unsigned char>(digit) : value * 8 + (digit - '0');
  }
  return value;
}

bool is_header(std::string_view block) {
  std::uint64_t sum = kChecksumSize * ' ';
  for (std::size_t i = 0; i < kBlock; ++i) {
    if (i - kChecksumOffset >= kChecksumSize) sum += static_cast<unsigned char>(block[i]);
  }
  return number(block.substr(kChecksumOffset, kChecksumSize)) == sum;
}

std::string name_in(std::string_view header) {
  const std::string_view folder = until_zero(header.substr(345, 155));
  const std::string name(until_zero(header.substr(0, 100)));
  const bool has_folder = until_zero(header.substr(257, 6)) == "ustar" && !folder.empty();
  return has_folder ? std::string(folder) + '/' + name : name;
}

// What extension records say about the next file.
struct Overrides {
  std::optional<std::string> name;
  std::optional<std::uint64_t> size;

  // Each record is "LENGTH KEY=VALUE\n".
  void read_pax(std::string_view records) {
    while (!until_zero(records.substr(0, 1)).empty()) {
      const std::size_t space = records.find(' ');
      const std::optional<std::uint64_t> length = parse_index(records.substr(0, space));
      if (!length || *length > records.size() || space >= *length || space + 1 == *length) {
        fail(ErrorKind::corrupt, "the tar archive has a broken PAX record");
      }
      const std::string_view pair = records.substr(space + 1, *length - space - 2);
      if (pair.starts_with("path=")) name = pair.substr(5);
      if (pair.starts_with("size=")) size = parse_index(pair.substr(5));
      records.remove_prefix(*length);
    }
  }
};

}  // namespace

bool is_tar(std::string_view head) { return head.size() >= kBlock && is_header(head); }

std::vector<TarMember> list_tar(const SourcePtr& archive) {
  std::vector<TarMember> members;
  Overrides next;
  // Blocks of zeros end an archive, so one that was cut between two files is noticed too.
  for (std::uint64_t offset = 0;;) {
    const std::string header = read_string(*archive, offset, kBlock);
    if (header.find_first_not_of('\0') == std::string::npos) return members;
    const Overrides own = std::exchange(next, {});
    const char type = header[kTypeOffset];
    const bool is_extension = type == 'x' || type == 'L';
    const auto size = own.size && !is_extension ? own.size : number(header.substr(124, 12));
    if (!is_header(header) || !size || (is_extension && *size > kLargestExtension)) {
      fail(ErrorKind::corrupt, "the tar archive has a broken header at offset {}", offset);
    }
    SourcePtr body = slice_source(archive, offset + kBlock, *size);
    if (is_extension) next = own;
    if (type == 'x') next.read_pax(read_string(*body, 0, *size));
    if (type == 'L') next.name = until_zero(read_string(*body, 0, *size));
    if (type == '0' || type == '\0' || type == '7') {
      members.push_back({own.name.value_or(name_in(header)), std::move(body)});
    }
    offset += kBlock + (*size + kBlock - 1) / kBlock * kBlock;
  }
}

}  // namespace statedict::detail
