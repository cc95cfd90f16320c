#include "formats/detect.hpp"

#include <algorithm>
#include <optional>

#include "base/fail.hpp"
#include "formats/foreign.hpp"
#include "formats/notes.hpp"
#include "formats/safetensors/read.hpp"
#include "formats/table.hpp"
#include "io/sources.hpp"

namespace statedict::detail {
namespace {

class MeteredSource final : public NestedSource {
 public:
  MeteredSource(const SourcePtr& source, std::weak_ptr<OpenContext*> context)
      : NestedSource(source, source->size()), context_(std::move(context)) {}

  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    constexpr std::uint64_t kLeastCost = 512;  // Finding the place is work too.
    if (const auto context = context_.lock()) (*context)->count_inflated(kLeastCost + out.size());
    parent().read(offset, out);
  }

  void foresee(std::uint64_t begin, std::uint64_t end, const Foresee& tell) const override {
    parent().foresee(begin, end, tell);
  }

 private:
  std::weak_ptr<OpenContext*> context_;
};

const Value* detect(const SourcePtr& source, OpenContext& context, FilePlace place, bool required) {
  const std::string head = read_string(*source, 0, std::min(source->size(), kHeadBytes));
  context.tree.format.clear();
  std::optional<ZipArchive> zip;
  // A safetensors file starts with a length, which may spell any magic number.
  if (is_zip(head) && !is_safetensors(head)) zip.emplace(source);
  if (zip && zip->end() < source->size())
    note_rest(*source, zip->end(), "zip archive", context.tree);
  const Candidate file{source, head, zip ? &*zip : nullptr, place};
  for (const FormatRow& format : format_table()) {
    if (format.detect == nullptr || !format.detect(head)) continue;
    context.tree.format = format.name;  // A reader may be more precise.
    if (const Value* const root = format.read(file, context)) return root;
  }
  if (required) fail_foreign(file);
  return nullptr;
}

}  // namespace

SourcePtr OpenContext::open_file(const Folder& folder, std::string_view name) {
  SourcePtr source = folder.open(name);
  is_remote = is_remote || source->is_remote();
  if (nesting > 0) return source;
  stored_bytes += source->size();
  tree.files.push_back(folder.path_of(name));
  return source;
}

OpenContext::Inside::Inside(OpenContext& context) : context_(context) {
  // A download of a model that is itself an archive of archives. Each level can inflate 1000 times.
  constexpr int kDeepestNesting = 3;
  if (context.nesting == kDeepestNesting) {
    fail(ErrorKind::limit, "it lies within {} other archives; unpack them first", kDeepestNesting);
  }
  ++context.nesting;
}

void OpenContext::count_inflated(std::uint64_t bytes) {
  constexpr std::uint64_t kAllowedRatio = 32;  // Pickles and JSON compress about tenfold.
  const std::uint64_t limit = std::max(tree.limits.inflated_bytes, kAllowedRatio * stored_bytes);
  inflated_bytes = checked_add(inflated_bytes, bytes).value_or(-1);
  if (inflated_bytes <= limit) return;
  fail_limit(fmt::format("what must be decompressed to open it, {} bytes or more,", inflated_bytes),
             "inflated_bytes", limit);
}

void OpenContext::count_spooled(std::uint64_t bytes) {
  const std::uint64_t limit = tree.expansion_limit(stored_bytes);
  spooled_bytes += bytes;
  if (spooled_bytes > limit) fail_limit("its size once decompressed", "expanded_bytes", limit);
}

SourcePtr OpenContext::metered(const SourcePtr& source) {
  if (!self) self = std::make_shared<OpenContext*>(this);
  return std::make_shared<MeteredSource>(source, self);
}

const Value* read_source(const SourcePtr& source, OpenContext& context, FilePlace place) {
  return detect(source, context, place, true);
}

const Value* try_read_source(const SourcePtr& source, OpenContext& context, FilePlace place) {
  return detect(source, context, place, false);
}

}  // namespace statedict::detail
