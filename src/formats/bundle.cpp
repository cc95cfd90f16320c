#include "formats/bundle.hpp"

#include <algorithm>
#include <array>
#include <vector>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/read.hpp"
#include "formats/numpy/read.hpp"
#include "formats/pytorch/read.hpp"
#include "io/sources.hpp"
#include "io/tar.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

// A download of a model that is itself an archive of archives. Each level can inflate 1000 times.
constexpr int kDeepestNesting = 3;

struct Found {
  std::string name;
  const Value* root;
};

std::string_view file_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// Folders, and the twins that macOS adds.
bool is_clutter(std::string_view path) {
  return path.ends_with('/') || file_name(path).starts_with("._");
}

// With such a name, a file that is no checkpoint is damaged, and must not go unnoticed.
bool promises_tensors(std::string_view path) {
  constexpr auto kExtensions =
      std::to_array<std::string_view>({".pt", ".pth", ".safetensors", ".npy", ".npz"});
  return std::ranges::any_of(kExtensions,
                             [&](std::string_view end) { return path.ends_with(end); });
}

class Bundle {
 public:
  explicit Bundle(OpenContext& context) : context_(context) {}

  // `read` gives the file's root, or null if it is no checkpoint.
  template <class Read>
  void add(std::string_view name, const Read& read) {
    try {
      refuse_distributed_part(name);
      const Value* const root = read();
      if (root == nullptr) return;
      found_.push_back({std::string(name), root});
      format_ = context_.tree.format;
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }

  const Value* read_file(std::string_view name, const SourcePtr& source) {
    return promises_tensors(name) ? read_source(source, context_) : read_if_checkpoint(source);
  }

  const Value* read_record(const ZipArchive& zip, const ZipRecord& record) {
    const bool verify = context_.verify_checksums;
    zip.check_name(record);
    const SourcePtr source =
        record.is_compressed() ? context_.metered(zip.source(record)) : zip.source(record);
    const std::string head = read_string(*source, 0, std::min<std::uint64_t>(record.size, 8));
    const Value* root = nullptr;
    if (is_npy(head)) {
      root = read_npy_array(*source, zip.storage(record, context_.tree.arena(), verify),
                            context_.tree);
      context_.tree.format = "npy";
    } else {
      root = read_file(record.name, source);
    }
    // An array's storage checks the record as it is read, and an archive has checksums of its own.
    const auto* array = root != nullptr && is_npy(head) ? root->get<TensorValue>() : nullptr;
    const bool is_checked_later = array != nullptr && !array->tensor->pieces.empty() &&
                                  array->tensor->pieces[0].storage->checksum();
    const bool matters = root != nullptr || record.name.ends_with(".pkl");
    if (verify && matters && !is_checked_later && !is_zip(head)) zip.check(record);
    return root;
  }

  const Value* root(std::string_view format) {
    if (found_.empty()) return nullptr;
    Tree& tree = context_.tree;
    if (found_.size() == 1 && format != "npz") {
      tree.format = format_;
      return found_[0].root;
    }
    const std::size_t shared = format == "npz" ? 0 : shared_folder_length();
    std::vector<std::string> stems;
    for (const Found& file : found_) stems.push_back(stem(file.name));
    std::ranges::sort(stems);
    Dict dict;
    for (const Found& file : found_) {
      const std::string key = stem(file.name);
      const auto [first, last] = std::equal_range(stems.begin(), stems.end(), key);
      dict.items.emplace_back(tree.add((last - first == 1 ? key : file.name).substr(shared)),
                              file.root);
    }
    tree.format = format;
    return tree.add(std::move(dict));
  }

 private:
  // A pickle of settings or of a tokenizer is no checkpoint, whether or not it can be read.
  const Value* read_if_checkpoint(const SourcePtr& source) {
    Tree& tree = context_.tree;
    if (!is_pickle(read_string(*source, 0, std::min<std::uint64_t>(source->size(), 128)))) {
      return try_read_source(source, context_);
    }
    const Value* root = nullptr;
    try {
      root = try_read_source(source, context_);
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::limit || tree.format != "pickle") throw;
      return nullptr;
    }
    if (root == nullptr || tree.format != "pickle") return root;
    return name_values(*root, tree.limits, Leaves::tensors).leaves.empty() ? nullptr : root;
  }

  static std::string stem(std::string_view path) {
    const std::size_t dot = file_name(path).rfind('.');
    if (dot != std::string_view::npos) path.remove_suffix(file_name(path).size() - dot);
    return std::string(path);
  }

  [[nodiscard]] std::size_t shared_folder_length() const {
    std::string_view shared = found_[0].name;
    for (const Found& file : found_) {
      shared = shared.substr(0, std::ranges::mismatch(shared, file.name).in1 - shared.begin());
    }
    return shared.rfind('/') + 1;
  }

  OpenContext& context_;
  std::vector<Found> found_;
  std::string format_;  // Of the last one.
};

const Value* read_zip(const ZipArchive& zip, OpenContext& context) {
  Bundle bundle(context);
  bool all_arrays = true;
  for (const ZipRecord& record : zip.records()) {
    if (is_clutter(record.name)) {
      zip.check_name(record);
      continue;
    }
    all_arrays = all_arrays && record.name.ends_with(".npy");
    bundle.add(record.name, [&] { return bundle.read_record(zip, record); });
  }
  return bundle.root(all_arrays ? "npz" : "zip");
}

const Value* read_tar(const SourcePtr& source, OpenContext& context) {
  Bundle bundle(context);
  for (const TarMember& member : list_tar(source)) {
    if (is_clutter(member.name)) continue;
    bundle.add(member.name, [&] { return bundle.read_file(member.name, member.source); });
  }
  return bundle.root("tar");
}

// These keep their weights where only their own loaders look, beside pickles that would mislead.
void refuse_packages(const ZipArchive& zip) {
  constexpr auto kSigns = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"archive_format", "torch.export"},
      {"serialized_exported_program.json", "torch.export"},
      {".data/extern_modules", "torch.package"},
      {"tensors/0", "TorchScript from before PyTorch 1.3"},
  });
  for (const ZipRecord& record : zip.records()) {
    for (const auto& [name, writer] : kSigns) {
      if (record.name.substr(record.name.find('/') + 1) != name) continue;
      fail(ErrorKind::unsupported,
           "it is an archive of {}, which statedict does not read; load it in Python and save the "
           "model's state_dict()",
           writer);
    }
  }
}

}  // namespace

const Value* read_bundle(const Candidate& file, OpenContext& context) {
  if (file.zip == nullptr && !is_tar(file.head)) return nullptr;
  // What numpy.savez writes for no arrays: only the record that ends an archive.
  constexpr std::uint64_t kEmptyZipBytes = 22;
  if (file.zip != nullptr && file.source->size() == kEmptyZipBytes) {
    context.tree.format = "npz";
    return context.tree.add(Dict{});
  }
  if (file.zip != nullptr) refuse_packages(*file.zip);
  if (context.nesting == kDeepestNesting) {
    fail(ErrorKind::limit, "it lies within {} other archives; unpack them first", kDeepestNesting);
  }
  ++context.nesting;
  const Value* const root =
      file.zip != nullptr ? read_zip(*file.zip, context) : read_tar(file.source, context);
  --context.nesting;
  return root;
}

}  // namespace statedict::detail
