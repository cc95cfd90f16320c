#include "formats/table.hpp"

#include <algorithm>
#include <array>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/bundle.hpp"
#include "formats/compressed.hpp"
#include "formats/delta/channel_index.hpp"
#include "formats/delta/read.hpp"
#include "formats/distributed/read.hpp"
#include "formats/gguf/read.hpp"
#include "formats/numpy/read.hpp"
#include "formats/onnx/read.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/safetensors/read.hpp"
#include "io/tar.hpp"

namespace statedict::detail {
namespace {

constexpr auto kSafetensorsExtensions = std::to_array<Extension>({{".safetensors", true, true}});
constexpr auto kPytorchExtensions = std::to_array<Extension>({
    {".pt", true, true},
    {".pth", true, true},
    {".bin", true},
    {".ckpt", true},
    {".pth.tar", true},
    {".pt.tar"},
});
constexpr auto kDeltaExtensions = std::to_array<Extension>({{".delta", false, true}});
constexpr auto kNpzExtensions = std::to_array<Extension>({{".npz", false, true}});
constexpr auto kNpyExtensions = std::to_array<Extension>({{".npy", false, true}});

constexpr auto kGgufExtensions = std::to_array<Extension>(
    {{.text = ".gguf", .names_model = true, .is_exclusive = true, .is_export = true}});
constexpr auto kOnnxExtensions = std::to_array<Extension>(
    {{.text = ".onnx", .names_model = true, .is_exclusive = true, .is_export = true}});
constexpr auto kExportExtensions = std::to_array<Extension>(
    {{.text = ".pt2", .names_model = true, .is_exclusive = true, .is_export = true}});

constexpr auto kFormatTable = std::to_array<FormatRow>({
    {.name = "pytorch-distributed",
     .read_folder = read_distributed,
     .written_as = Format::pytorch_distributed},
    {.name = "pytorch-distributed", .read_folder = read_distributed_safetensors},
    {.name = "channel", .read_folder = read_channel},
    // These two come first among files, since a header's length may spell any magic number.
    {.name = "delta",
     .detect = is_delta,
     .read = read_delta,
     .written_as = Format::delta,
     .extensions = kDeltaExtensions},
    {.name = "safetensors",
     .detect = is_safetensors,
     .read = read_safetensors,
     .written_as = Format::safetensors,
     .extensions = kSafetensorsExtensions,
     .can_be_sharded = true},
    {.name = "pytorch",
     .detect = is_zip,
     .read = read_pytorch_zip,
     .read_folder = read_pytorch_folder,
     .written_as = Format::pytorch,
     .extensions = kPytorchExtensions,
     .can_be_sharded = true},
    {.name = "pytorch-legacy", .detect = is_pytorch_legacy, .read = read_pytorch_legacy},
    {.name = "pytorch-tar", .detect = is_tar, .read = read_pytorch_tar},
    {.name = "pytorch-export",
     .detect = is_zip,
     .read = read_exported,
     .extensions = kExportExtensions},
    // Any other zip archive is read like an .npz file, member by member.
    {.name = "npz",
     .detect = is_zip,
     .read = read_bundle,
     .written_as = Format::npz,
     .extensions = kNpzExtensions},
    {.name = "npy",
     .detect = is_npy,
     .read = read_npy,
     .written_as = Format::npy,
     .extensions = kNpyExtensions},
    {.name = "gguf",
     .detect = is_gguf,
     .read = read_gguf,
     .written_as = Format::gguf,
     .extensions = kGgufExtensions},
    {.name = "tar", .detect = is_tar, .read = read_bundle},
    {.name = "gzip", .detect = is_compressed, .read = read_compressed},
    {.name = "pickle", .detect = is_pickle, .read = read_pickle},
    {.name = "onnx", .detect = is_onnx, .read = read_onnx, .extensions = kOnnxExtensions},
});

}  // namespace

std::span<const FormatRow> format_table() { return kFormatTable; }

bool has_known_start(std::string_view head) {
  return std::ranges::any_of(kFormatTable, [&](const FormatRow& row) {
    return row.detect != nullptr && row.detect(head);
  });
}

const FormatRow& row_of(Format format) {
  for (const FormatRow& row : kFormatTable) {
    if (row.written_as == format) return row;
  }
  fail(ErrorKind::invalid_argument, "{} is no format", static_cast<int>(format));
}

std::optional<Format> format_by_extension(std::string_view name) {
  const std::string lower = lower_case(name);
  for (const FormatRow& row : kFormatTable) {
    for (const Extension& extension : row.extensions) {
      if (lower.ends_with(extension.text)) return row.written_as;
    }
  }
  return std::nullopt;
}

bool has_extension(std::string_view name, bool Extension::*property) {
  return std::ranges::any_of(kFormatTable, [&](const FormatRow& row) {
    return std::ranges::any_of(row.extensions, [&](const Extension& extension) {
      return extension.*property && name.ends_with(extension.text);
    });
  });
}

std::string written_extensions_text() {
  std::vector<std::string> all;
  for (const FormatRow& row : kFormatTable) {
    if (!row.written_as) continue;
    for (const Extension& extension : row.extensions) all.emplace_back(extension.text);
  }
  return list_text(all, all.size());
}

std::string written_formats_text() {
  std::vector<std::string> all;
  for (const FormatRow& row : kFormatTable) {
    if (row.written_as) all.emplace_back(row.name);
  }
  return list_text(all, all.size());
}

}  // namespace statedict::detail
