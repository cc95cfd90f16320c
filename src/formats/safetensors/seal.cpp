#include "formats/safetensors/seal.hpp"

#include <charconv>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::detail {
namespace {

// No JSON library writes two spaces before a colon, so a tool that rewrites the header, and copies
// stale checksums along with the other metadata, also removes this mark.
constexpr std::string_view kMark = R"({"__metadata__"  :  {"statedict.crc32"  :  ")";
// A mark with so few wrong bytes was damaged, not rewritten.
constexpr std::size_t kMostWrongBytes = 4;
constexpr std::string_view kVersion = ":1:";
constexpr std::size_t kDigits = 8;

std::string hex(std::uint32_t crc) { return fmt::format("{:08x}", crc); }

// Of the length in front of the header, and of all of the header but this checksum's own digits.
std::string header_checksum(std::string_view header) {
  const std::uint64_t length = header.size();
  std::uint32_t crc = crc32_of(std::as_bytes(std::span(&length, 1)));
  crc = crc32_of(std::as_bytes(std::span(header.substr(0, kMark.size()))), crc);
  return hex(crc32_of(std::as_bytes(std::span(header.substr(kMark.size() + kDigits))), crc));
}

}  // namespace

std::string seal_text(std::span<const std::uint32_t> crcs, bool is_shard) {
  std::string text = fmt::format("{}{}{}", kMark, hex(0), kVersion);
  for (const std::uint32_t crc : crcs) text += hex(crc);
  if (is_shard) text += fmt::format(R"(","{}":"{})", kShardKey, shard_id(crcs));
  return text + "\",";
}

void close_seal(std::string& header) {
  header.replace(kMark.size(), kDigits, header_checksum(header));
}

bool is_sealed(std::string_view header) {
  if (header.size() < kMark.size() + kDigits) return false;
  std::size_t wrong = 0;
  for (std::size_t i = 0; i < kMark.size(); ++i) wrong += header[i] != kMark[i] ? 1 : 0;
  return wrong <= kMostWrongBytes;
}

std::vector<std::uint32_t> open_seal(std::string_view header) {
  if (header.substr(kMark.size(), kDigits) != header_checksum(header)) {
    fail(ErrorKind::checksum,
         "its header has a wrong checksum: the file is damaged; verify_checksums = false "
         "(--no-verify) reads it anyway");
  }
  std::string_view rest = header.substr(kMark.size() + kDigits);
  if (!rest.starts_with(kVersion)) {
    fail(ErrorKind::unsupported, "its checksums ('{}') need a newer statedict", printable(rest, 8));
  }
  rest.remove_prefix(kVersion.size());
  rest = rest.substr(0, rest.find('"'));
  std::vector<std::uint32_t> crcs(rest.size() / kDigits);
  for (std::uint32_t& crc : crcs) {
    std::from_chars(rest.data(), rest.data() + kDigits, crc, 16);
    rest.remove_prefix(kDigits);
  }
  return crcs;
}

std::string shard_id(std::span<const std::uint32_t> crcs) {
  return hex(crc32_of(std::as_bytes(crcs)));
}

std::string tree_checksum(std::string_view tree) {
  return hex(crc32_of(std::as_bytes(std::span(tree))));
}

}  // namespace statedict::detail
