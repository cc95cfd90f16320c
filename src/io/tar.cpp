#include "io/tar.hpp"

#include <map>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/archive_store.hpp"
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
  std::optional<std::string> target;
  std::optional<std::uint64_t> size;
  bool is_sparse = false;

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
      if (pair.starts_with("linkpath=")) target = pair.substr(9);
      if (pair.starts_with("GNU.sparse.")) is_sparse = true;
      if (pair.starts_with("size=")) size = parse_index(pair.substr(5));
      records.remove_prefix(*length);
    }
  }
};

// A header's worth of the archive. A link has the name that it leads to, and no bytes.
struct TarEntry {
  std::string name;
  SourcePtr bytes = {};
  std::optional<std::string> target = {};
};

std::vector<TarEntry> read_entries(const SourcePtr& archive) {
  std::vector<TarEntry> entries;
  Overrides next;
  // Blocks of zeros end an archive, so one that was cut between two files is noticed too.
  for (std::uint64_t offset = 0;;) {
    const std::string header = read_string(*archive, offset, kBlock);
    if (header.find_first_not_of('\0') == std::string::npos) return entries;
    const Overrides own = std::exchange(next, {});
    const char type = header[kTypeOffset];
    const bool is_extension = type == 'x' || type == 'L' || type == 'K';
    const auto size = own.size && !is_extension ? own.size : number(header.substr(124, 12));
    if (!is_header(header) || !size || (is_extension && *size > kLargestExtension)) {
      fail(ErrorKind::corrupt, "the tar archive has a broken header at offset {}", offset);
    }
    // The map of one of GNU's old sparse files may go on in further blocks.
    for (bool goes_on = type == 'S' && header[482] != 0; goes_on;) {
      goes_on = read_string(*archive, offset += kBlock, kBlock)[504] != 0;
    }
    SourcePtr body = slice_source(archive, offset + kBlock, *size);
    offset += kBlock + (*size + kBlock - 1) / kBlock * kBlock;
    if (is_extension) next = own;
    if (type == 'x') next.read_pax(read_string(*body, 0, *size));
    if (type == 'L') next.name = until_zero(read_string(*body, 0, *size));
    if (type == 'K') next.target = until_zero(read_string(*body, 0, *size));

    const std::string name = own.name.value_or(name_in(header));
    const std::string target =
        own.target.value_or(std::string(until_zero(header.substr(157, 100))));
    if (type == 'S' || (own.is_sparse && !is_extension)) {
      entries.push_back({name});
    } else if (type == '0' || type == '\0' || type == '7') {
      entries.push_back({name, std::move(body)});
    } else if (type == '1') {
      entries.push_back({name, nullptr, target});
    } else if (type == '2') {
      // A symbolic link starts from its own folder, and an absolute one is outside.
      entries.push_back(
          {name, nullptr,
           target.starts_with('/') ? ".." : Folder::joined(folder_name(name), target)});
    }
  }
}

// Finds what links lead to, by way of links to files and to folders.
class Links {
 public:
  explicit Links(const std::vector<TarEntry>& entries) {
    for (const TarEntry& entry : entries) {
      if (const auto name = normal_member_name(entry.name)) named_[*name] = &entry;
    }
  }

  // The name that has no link in it. Nullopt if it leads out of the archive, or round in a circle.
  [[nodiscard]] std::optional<std::string> resolve(const std::string& target) const {
    constexpr int kMostLinks = 40;
    constexpr std::size_t kLongestName = 4096;
    std::optional<std::string> name = normal_member_name(target);
    for (int links = 0; name && name->size() <= kLongestName && links < kMostLinks; ++links) {
      const std::size_t length = first_link_in(*name);
      if (length == 0) return name;
      name = normal_member_name(named_.find(name->substr(0, length))->second->target.value() +
                                name->substr(length));
    }
    return std::nullopt;
  }

  [[nodiscard]] SourcePtr bytes_of(const std::string& name) const {
    const auto found = named_.find(name);
    return found == named_.end() ? nullptr : found->second->bytes;
  }

  [[nodiscard]] bool is_folder(const std::string& name) const {
    const auto below = named_.lower_bound(name + '/');
    return name.empty() || (below != named_.end() && below->first.starts_with(name + '/'));
  }

 private:
  // The length of the shortest start of `name` that is a link, or 0.
  [[nodiscard]] std::size_t first_link_in(std::string_view name) const {
    for (std::size_t end = 0; end < name.size();) {
      end = std::min(name.find('/', end + 1), name.size());
      const auto found = named_.find(name.substr(0, end));
      if (found != named_.end() && found->second->target) return end;
    }
    return 0;
  }

  std::map<std::string, const TarEntry*, std::less<>> named_;
};

}  // namespace

bool is_tar(std::string_view head) { return head.size() >= kBlock && is_header(head); }

TarListing list_tar(const SourcePtr& archive) {
  const std::vector<TarEntry> entries = read_entries(archive);
  const Links links(entries);
  TarListing listing;
  for (const TarEntry& entry : entries) {
    const auto target = entry.target ? links.resolve(*entry.target) : std::nullopt;
    if (SourcePtr bytes = target ? links.bytes_of(*target) : entry.bytes) {
      listing.files.push_back({entry.name, std::move(bytes), target.has_value()});
    } else if (!target || !links.is_folder(*target)) {  // A folder's files have their own names.
      listing.unreadable.push_back(entry.name);
    }
  }
  return listing;
}

}  // namespace statedict::detail
