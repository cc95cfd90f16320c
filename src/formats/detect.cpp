#include "formats/detect.hpp"

#include <algorithm>
#include <array>
#include <optional>

#include "base/fail.hpp"
#include "formats/bundle.hpp"
#include "formats/foreign.hpp"
#include "formats/numpy/read.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/safetensors/read.hpp"
#include "io/file_source.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kHeadBytes = 1024;

struct Reader {
  std::string_view name;
  ReadFormat read;
};

// The first that takes a file has it.
constexpr auto kReaders = std::to_array<Reader>({
    {"safetensors", read_safetensors},
    {"pytorch", read_pytorch_zip},
    {"pytorch-legacy", read_pytorch_legacy},
    {"pytorch-tar", read_pytorch_tar},
    {"npy", read_npy},
    {"archive", read_bundle},
    {"pickle", read_pickle},
});

class MeteredSource final : public DerivedSource {
 public:
  MeteredSource(const SourcePtr& source, std::weak_ptr<OpenContext*> context)
      : DerivedSource(source, source->size()), context_(std::move(context)) {}

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    constexpr std::uint64_t kLeastCost = 512;  // Finding the place is work too.
    if (const auto context = context_.lock()) (*context)->count_inflated(kLeastCost + out.size());
    parent().read(offset, out);
  }

 private:
  std::weak_ptr<OpenContext*> context_;
};

const Value* detect(const SourcePtr& source, OpenContext& context, bool required) {
  const std::string head = read_string(*source, 0, std::min(source->size(), kHeadBytes));
  std::optional<ZipArchive> zip;
  // A safetensors file starts with a length, which may spell any magic number.
  if (is_zip(head) && !is_safetensors(head)) zip.emplace(source);
  const Candidate file{source, head, zip ? &*zip : nullptr};
  for (const Reader& format : kReaders) {
    context.tree.format = format.name;  // A reader may be more precise.
    if (const Value* const root = format.read(file, context)) return root;
  }
  if (required) fail_foreign(file);
  return nullptr;
}

}  // namespace

SourcePtr OpenContext::open_file(const std::filesystem::path& path) {
  SourcePtr source = file_source(path);
  stored_bytes += source->size();
  return source;
}

void OpenContext::count_inflated(std::uint64_t bytes) {
  constexpr std::uint64_t kAllowedRatio = 32;  // Pickles and JSON compress about tenfold.
  const std::uint64_t limit = std::max(tree.limits.inflated_bytes, kAllowedRatio * stored_bytes);
  inflated_bytes = checked_add(inflated_bytes, bytes).value_or(-1);
  if (inflated_bytes <= limit) return;
  fail_limit(fmt::format("what must be decompressed to open it, {} bytes or more,", inflated_bytes),
             "inflated_bytes", limit);
}

SourcePtr OpenContext::metered(const SourcePtr& source) {
  if (!self) self = std::make_shared<OpenContext*>(this);
  return std::make_shared<MeteredSource>(source, self);
}

const Value* read_source(const SourcePtr& source, OpenContext& context) {
  return detect(source, context, true);
}

const Value* try_read_source(const SourcePtr& source, OpenContext& context) {
  return detect(source, context, false);
}

}  // namespace statedict::detail
