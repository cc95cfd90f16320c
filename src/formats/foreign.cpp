#include "formats/foreign.hpp"

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/table.hpp"
#include "io/gzip.hpp"
#include "io/tar.hpp"

namespace statedict::detail {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::size_t offset;
  std::string_view magic;
  std::string_view what;
};

constexpr auto kOtherFormats = std::to_array<Signature>({
    {0, "lmgg", "a GGML file"},
    {0, "tjgg", "a GGML file"},
    {0, "\x89HDF\r\n\x1a\n", "an HDF5 file"},
    {512, "\x89HDF\r\n\x1a\n", "an HDF5 file"},
    {0, "\4\0\0\0\1\0\0\0\3\0\0\0V 1"sv, "a Torch7 file"},  // An object of Lua's Torch.
    {0, "4\n1\n3\nV 1\n", "a Torch7 file"},                 // The same as text.
    {4, "TFL3", "a TensorFlow Lite model"},
    {4, "ORTM", "an ONNX Runtime model"},
    {4, "PTMF", "a PyTorch Mobile flatbuffer"},
    {4, "ET12", "an ExecuTorch program"},
});

constexpr auto kCompressors = std::to_array<Signature>({
    {0, "\x5d\0\0"sv, "LZMA"},
    {0, "BZh", "bzip2"},
    {0, "\xfd\x37zXZ", "xz"},
    {0, "\x28\xb5\x2f\xfd", "zstd"},
    {0, "\x04\x22\x4d\x18", "LZ4"},
    {0, "7z\xbc\xaf", "7-Zip"},
    {0, "Rar!\x1a", "RAR"},
});

std::string_view identify(std::string_view head, std::span<const Signature> signatures) {
  for (const auto& [offset, magic, what] : signatures) {
    if (offset < head.size() && head.substr(offset).starts_with(magic)) return what;
  }
  return {};
}

bool is_text(std::string_view head) {
  // The head may end within a character.
  for (std::size_t at = 0; at < head.size() && (at < 64 || at + 4 < head.size());) {
    const std::size_t length = utf8_length(head.substr(at));
    const auto first = static_cast<unsigned char>(head[at]);
    if (length == 0 || (first < ' ' && "\t\r\n"sv.find(head[at]) == std::string_view::npos)) {
      return false;
    }
    at += length;
  }
  return true;
}

// Torch7 starts a table with its type, its number and its size, and then the type of a key.
bool is_lua_table(std::string_view head) {
  return head.starts_with("\3\0\0\0\1\0\0\0"sv) && head.size() > 16 &&
         (head.substr(12, 4) == "\1\0\0\0"sv || head.substr(12, 4) == "\2\0\0\0"sv);
}

std::string_view other_format(std::string_view head) {
  return is_lua_table(head) ? "a Torch7 file" : identify(head, kOtherFormats);
}

std::string describe_zip(const ZipArchive& zip) {
  std::vector<std::string> names;
  for (const ZipRecord& record : zip.records()) names.emplace_back(record.name);
  return "it is a zip archive with no checkpoint inside; it holds " +
         (names.empty() ? "nothing" : list_text(names, 5));
}

// `text` without a UTF-8 byte order mark and white space in front.
std::string_view skip_text_padding(std::string_view text) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  return text.substr(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
}

// Empty if it is no text.
std::string describe_text(std::string_view head) {
  const std::string_view text = skip_text_padding(head);
  if (text.starts_with("version https://git-lfs") || text.starts_with("version https://hawser")) {
    return "it is a Git LFS pointer, not the checkpoint itself; fetch that with `git lfs pull`";
  }
  if (text.starts_with('<') && is_text(text.substr(0, 16))) {
    return "it is a web page (HTML or XML), not a checkpoint; a download probably saved an error, "
           "a login or a preview page, so use the link to the raw file";
  }
  if (!is_text(head)) return {};
  if (text.starts_with('{')) {
    return "it is JSON, not a checkpoint; the index of a sharded one opens only by its path";
  }
  return fmt::format("it is text, not a checkpoint; it starts with '{}'",
                     printable(text.substr(0, text.find_first_of("\r\n")), 80));
}

std::string describe(const Candidate& file) {
  const std::string_view head = file.head;
  if (file.zip != nullptr) return describe_zip(*file.zip);
  if (is_tar(head)) return "it is a tar archive with no checkpoint inside";
  if (const auto format = other_format(head); !format.empty()) {
    return fmt::format(
        "it is {}, which statedict does not read; get the weights as a PyTorch or "
        "safetensors file",
        format);
  }
  if (is_gzip(head)) {
    return "it is compressed with gzip, and what it holds is no checkpoint that statedict reads; "
           "unpack it to see what it is";
  }
  if (const auto compressor = identify(head, kCompressors); !compressor.empty()) {
    return fmt::format("it is compressed with {}; unpack it first", compressor);
  }
  if (std::string text = describe_text(head); !text.empty()) return text;
  if (head.find_first_not_of('\0') == std::string_view::npos) {
    return "it starts with nothing but zeros; a download or a copy probably never finished";
  }
  return fmt::format("it is not a checkpoint of a known format; it starts with '{}'",
                     printable(head.substr(0, 16)));
}

}  // namespace

bool may_hold_tensors(std::string_view name, std::string_view head) {
  return !is_text(head) || promise_of(name, head) != Promise::nothing;
}

Promise promise_of(std::string_view name, std::string_view head) {
  constexpr auto kOtherExtensions =
      std::to_array<std::string_view>({".h5", ".hdf5", ".keras", ".msgpack", ".tflite", ".pb",
                                       ".t7", ".pte", ".ot", ".pkl", ".joblib"});
  if (!identify(head, kOtherFormats).empty()) return Promise::other_format;
  if (has_extension(name, &Extension::is_exclusive)) {
    return Promise::checkpoint;
  }
  if (has_extension(name, &Extension::names_model)) {
    // Text or zeros are what a failed download leaves.
    const bool is_zeros = head.find_first_not_of('\0') == std::string_view::npos;
    return is_zeros || is_text(head) ? Promise::checkpoint : Promise::perhaps;
  }
  if (!is_text(head) && has_known_start(head)) return Promise::perhaps;
  const auto ends_name = [&](std::string_view end) { return name.ends_with(end); };
  return std::ranges::any_of(kOtherExtensions, ends_name) ? Promise::other_format
                                                          : Promise::nothing;
}

void fail_foreign(const Candidate& file) {
  constexpr std::size_t kEnoughToTell = 32;  // A shorter file may end within its magic number.
  if (file.head.empty()) {
    fail(ErrorKind::corrupt, "the file is empty; a download or a save probably failed");
  }
  if (file.head.size() < kEnoughToTell && file.zip == nullptr && !is_text(file.head)) {
    fail(ErrorKind::corrupt, "the file is truncated: it has only {}",
         count_text(file.head.size(), "byte"));
  }
  fail(ErrorKind::unsupported, "{}", describe(file));
}

}  // namespace statedict::detail
