#include "formats/detect.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "formats/foreign.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/safetensors/read.hpp"
#include "io/file.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kHeadBytes = 1024;

struct Format {
  std::string_view name;
  ReadFormat read;
};

// The first that takes a file has it.
constexpr auto kFormats = std::to_array<Format>({
    {"safetensors", read_safetensors},
    {"pytorch", read_pytorch_zip},
    {"pytorch-legacy", read_pytorch_legacy},
});

}  // namespace

SourcePtr Reading::open_file(const std::filesystem::path& path) {
  SourcePtr source = file_source(path);
  stored_bytes += source->size();
  return source;
}

const Value* read_source(const SourcePtr& source, Reading& reading) {
  const std::string head = read_string(*source, 0, std::min(source->size(), kHeadBytes));
  std::optional<ZipArchive> zip;
  // A safetensors file starts with a length, which may spell any magic number.
  if (is_zip(head) && !is_safetensors(head)) zip.emplace(source);
  const Candidate file{source, head, zip ? &*zip : nullptr};
  for (const Format& format : kFormats) {
    if (const Value* const root = format.read(file, reading)) {
      reading.tree.format = format.name;
      return root;
    }
  }
  fail_foreign(file);
}

}  // namespace statedict::detail
