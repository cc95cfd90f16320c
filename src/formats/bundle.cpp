#include "formats/bundle.hpp"

#include <algorithm>
#include <array>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/read.hpp"
#include "formats/foreign.hpp"
#include "formats/gguf/read.hpp"
#include "formats/numpy/read.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "io/archive_store.hpp"
#include "io/sources.hpp"
#include "io/tar.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

// Folders, and the twins that macOS adds.
bool is_clutter(std::string_view path) {
  return path.ends_with('/') || file_name(path).starts_with("._");
}

std::string head_of(const Source& source, std::uint64_t bytes) {
  return read_string(source, 0, std::min(source.size(), bytes));
}

// A file in an archive. It is a zip's record, or else it has its bytes.
struct Member {
  std::string_view name;
  const ZipRecord* record = nullptr;
  SourcePtr bytes = {};
  bool is_link = false;
  bool was_opened = false;
  bool is_taken = false;  // As a part of a checkpoint of several files.
};

class Bundle final : private ArchiveFolders {
 public:
  Bundle(std::vector<Member> members, const Candidate& file, OpenContext& context)
      : members_(std::move(members)),
        archive_(file.source),
        zip_(file.zip),
        context_(context),
        tree_(context.tree) {}

  const Value* read(std::string_view format) {
    if (format != "npz") open_store();
    if (store_ && context_.read_folders != nullptr) context_.read_folders(*this, context_);
    read_members();
    if (store_) store_->open_with(lasting_opener());
    if (found_.empty()) return nullptr;
    std::vector<std::string> left;
    for (const Member* member : passed_over_) {
      if (!member->is_taken) left.emplace_back(member->name);
    }
    if (!left.empty()) {
      tree_.add_note(
          "these members of the archive are passed over, and may hold tensors; unpack it "
          "and open each by itself: " +
          list_text(left));
    }
    if (found_.size() > 1 || format == "npz") return subtrees(format);
    tree_.format = format_;
    return found_[0].root;
  }

 private:
  struct Found {
    std::string name;
    const Value* root;
    bool is_folder = false;
  };

  // `read` gives the checkpoint's root, or null if there is none.
  template <class Read>
  bool add(std::string_view name, const Read& read) {
    try {
      const Value* const root = read();
      if (root == nullptr) return false;
      found_.push_back({std::string(name), root});
      format_ = tree_.format;
      return true;
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }

  // Bytes that are parsed again, or that were compressed, count against the limit.
  SourcePtr bytes_of(Member& member) {
    if (member.record != nullptr) zip_->check_name(*member.record);
    const SourcePtr bytes = member.record != nullptr ? zip_->source(*member.record) : member.bytes;
    const bool again = std::exchange(member.was_opened, true) || member.is_link;
    const bool compressed = member.record != nullptr && member.record->is_compressed();
    return again || compressed ? context_.metered(bytes) : bytes;
  }

  // An inner zip archive has checksums of its own.
  void check(const Member& member, std::string_view head) const {
    if (member.record != nullptr && context_.verify_checksums && !is_zip(head)) {
      zip_->check(*member.record);
    }
  }

  void open_store() {
    std::vector<std::string_view> names;
    names.reserve(members_.size());
    for (const Member& member : members_) names.push_back(member.name);
    store_ = std::make_shared<ArchiveStore>(archive_->name(), names, [this](std::size_t position) {
      Member& member = *opened_.emplace_back(&members_[position]);
      const bool is_first_time = !member.was_opened;
      SourcePtr bytes = bytes_of(member);
      if (is_first_time) check(member, head_of(*bytes, 8));
      return bytes;
    });
  }

  // Homes keep the store, and may open a model's other files when this bundle is gone.
  [[nodiscard]] ArchiveStore::OpenMember lasting_opener() const {
    std::vector<SourcePtr> bytes;
    std::vector<std::ptrdiff_t> records;
    for (const Member& member : members_) {
      if (zip_ == nullptr) bytes.push_back(member.bytes);
      if (zip_ != nullptr) records.push_back(member.record - zip_->records().data());
    }
    if (zip_ == nullptr) return [bytes](std::size_t position) { return bytes[position]; };
    return [records, archive = archive_, verify = context_.verify_checksums,
            limit = tree_.expansion_limit(context_.stored_bytes),
            zip = std::shared_ptr<const ZipArchive>()](std::size_t position) mutable {
      archive->check_unchanged();
      if (!zip) zip = std::make_shared<ZipArchive>(archive);
      if (records[position] >= std::ssize(zip->records()))
        fail(ErrorKind::io, "the archive changed after it was opened");
      const ZipRecord& record = zip->records()[records[position]];
      if (record.size > limit) fail_limit("its size once decompressed", "expanded_bytes", limit);
      zip->check_name(record);
      if (verify) zip->check(record);
      return zip->source(record);
    };
  }

  // Those that may take other members along, as their parts or their data, are read first.
  void read_members() {
    const auto leads = [](const Member& member) {
      return member.name.ends_with(".onnx") || first_gguf_part(member.name) == member.name;
    };
    for (const bool first : {true, false}) {
      for (Member& member : members_) {
        if (member.is_taken || leads(member) != first) continue;
        opened_.clear();
        if (!add(member.name, [&] { return read_member(member); })) continue;
        for (Member* part : opened_) part->is_taken = true;
      }
    }
  }

  [[nodiscard]] std::vector<Folder> folders() const override {
    std::vector<Folder> all;
    for (std::string& path : store_->folders()) all.emplace_back(store_, std::move(path));
    return all;
  }

  bool take(const Folder& folder, std::string_view file,
            const std::function<const Value*()>& read) override {
    opened_.clear();
    if (!add(folder.path_of(file), read)) return false;
    found_.back().is_folder = file.empty();
    for (Member* member : opened_) {
      member->is_taken = true;
      if (file.empty()) whole_folders_.insert(folder_of(*member));
    }
    return true;
  }

  void pass_over(const Folder& folder) override { whole_folders_.insert(folder.path_of({})); }
  [[nodiscard]] bool is_settled(const Folder& folder) const override {
    return whole_folders_.contains(folder.path_of({}));
  }

  static std::string folder_of(const Member& member) {
    return std::string(folder_name(normal_member_name(member.name).value_or("../")));
  }

  const Value* read_member(Member& member) {
    const SourcePtr source = bytes_of(member);
    const std::string head = head_of(*source, 128);
    if (!whole_folders_.empty() && whole_folders_.contains(folder_of(member))) {
      return pass_over(member, head);
    }
    refuse_distributed_part(member.name);
    if (member.record != nullptr && is_npy(head)) return read_array(member, source);
    std::optional<Folder> folder;
    if (store_) folder.emplace(store_, folder_of(member));
    const FilePlace place{folder ? &*folder : nullptr, file_name(member.name)};
    const Value* const root = has_extension(member.name, &Extension::is_exclusive)
                                  ? read_source(source, context_, place)
                                  : read_if_checkpoint(member, source, head, place);
    if (root != nullptr || member.name.ends_with(".pkl")) check(member, head);
    if (root == nullptr) return nullptr;
    if (folder)
      context_.homes.push_back(
          {root, *folder, std::string(place.name), has_usual_name(place.name)});
    return root;
  }

  // An array's storage checks the record as it is read.
  const Value* read_array(const Member& member, const SourcePtr& source) {
    const Value* const root =
        read_npy_array(source, zip_->storage(*member.record, context_.verify_checksums), tree_);
    tree_.format = "npy";
    const auto* array = root->get<TensorValue>();
    const bool is_checked_later = array != nullptr && !array->tensor->pieces.empty() &&
                                  array->tensor->pieces[0].storage->checksum();
    if (!is_checked_later) check(member, {});
    return root;
  }

  // A pickle of settings or of a tokenizer is no checkpoint, whether or not it can be read. Nor is
  // another program's protobuf, which may start as an ONNX model does.
  const Value* read_if_checkpoint(Member& member, const SourcePtr& source, std::string_view head,
                                  FilePlace place) {
    const Value* root = nullptr;
    try {
      root = try_read_source(source, context_, place);
    } catch (const Error& error) {
      const bool is_guess = tree_.format == "onnx" || (is_pickle(head) && tree_.format == "pickle");
      if (error.kind() == ErrorKind::limit || error.kind() == ErrorKind::io || !is_guess) throw;
    }
    if (root == nullptr) return pass_over(member, head);
    if (tree_.format != "pickle") return root;
    return name_values(*root, tree_.limits, Leaves::tensors).leaves.empty() ? nullptr : root;
  }

  const Value* pass_over(Member& member, std::string_view head) {
    if (may_hold_tensors(member.name, head)) passed_over_.push_back(&member);
    return nullptr;
  }

  // A dict of all that was found, each under its name without the extension and the shared folder.
  const Value* subtrees(std::string_view format) {
    const auto is_folder = [](const Found& one) { return one.is_folder; };
    if (std::ranges::any_of(found_, is_folder)) name_folders();
    const auto stem = [format](const Found& one) {
      if (format == "npz") return one.name.substr(0, one.name.size() - 4);
      return one.is_folder ? one.name : std::string(without_extension(one.name));
    };
    const std::size_t shared = format == "npz" ? 0 : shared_folder_length();
    std::multiset<std::string> stems;
    for (const Found& one : found_) stems.insert(stem(one));
    Dict dict;
    for (const Found& one : found_) {
      const auto [first, last] = stems.equal_range(stem(one));
      dict.items.emplace_back(
          tree_.add((std::next(first) == last ? *first : one.name).substr(shared)), one.root);
    }
    tree_.format = format;
    tree_.drop_repeated_metadata();
    return tree_.add(std::move(dict));
  }

  // A folder's own checkpoint is called "model" where others lie below the folder.
  void name_folders() {
    std::set<std::string> names;
    for (Found& one : found_)
      names.insert(one.name = normal_member_name(one.name).value_or(one.name));
    for (Found& one : found_) {
      const auto below = names.lower_bound(one.name + '/');
      const bool has_others = below != names.end() && below->starts_with(one.name + '/');
      if (one.is_folder && (has_others || one.name.empty()))
        one.name = Folder::joined(one.name, "model");
    }
  }

  [[nodiscard]] std::size_t shared_folder_length() const {
    std::string_view shared = found_[0].name;
    for (const Found& file : found_) {
      shared = shared.substr(0, std::ranges::mismatch(shared, file.name).in1 - shared.begin());
    }
    return shared.rfind('/') + 1;
  }

  std::vector<Member> members_;
  SourcePtr archive_;
  const ZipArchive* zip_;
  OpenContext& context_;
  Tree& tree_;
  std::vector<Found> found_;
  std::string format_;  // Of the last one found.
  std::set<std::string> whole_folders_;
  std::vector<Member*> passed_over_;
  std::shared_ptr<ArchiveStore> store_;
  std::vector<Member*> opened_;  // Through the store, for the checkpoint that is being read.
};

// These keep their weights where only their own loaders look, beside pickles that would mislead.
void refuse_packages(const ZipArchive& zip) {
  constexpr auto kSigns = std::to_array<std::pair<std::string_view, std::string_view>>({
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

const Value* read_zip(const Candidate& file, OpenContext& context) {
  const ZipArchive& zip = *file.zip;
  refuse_packages(zip);
  if (is_exported(zip)) return nullptr;  // Its records are no checkpoints by themselves.
  std::vector<Member> members;
  bool all_arrays = true;
  for (const ZipRecord& record : zip.records()) {
    // An array may have any name, and a twin does not start as one does.
    const auto is_array = [&] {
      return record.name.ends_with(".npy") && is_npy(head_of(*zip.source(record), 128));
    };
    if (is_clutter(record.name) && !is_array()) {
      zip.check_name(record);
      continue;
    }
    all_arrays = all_arrays && record.name.ends_with(".npy");
    members.push_back({record.name, &record});
  }
  return Bundle(std::move(members), file, context).read(all_arrays ? "npz" : "zip");
}

const Value* read_tar(const Candidate& archive, OpenContext& context) {
  const TarListing listing = list_tar(archive.source);
  if (!listing.unreadable.empty()) {
    context.tree.add_note(
        "these members of the archive are sparse files, or links that lead out of "
        "it, and are passed over; unpack it to reach them: " +
        list_text(listing.unreadable));
  }
  std::vector<Member> members;
  for (const TarMember& file : listing.files) {
    if (!is_clutter(file.name)) members.push_back({file.name, nullptr, file.source, file.is_link});
  }
  return Bundle(std::move(members), archive, context).read("tar");
}

}  // namespace

const Value* read_bundle(const Candidate& file, OpenContext& context) {
  // What numpy.savez writes for no arrays: only the record that ends an archive.
  constexpr std::uint64_t kEmptyZipBytes = 22;
  if (file.zip != nullptr && file.source->size() == kEmptyZipBytes) return context.tree.add(Dict{});
  const OpenContext::Inside inside(context);
  return file.zip != nullptr ? read_zip(file, context) : read_tar(file, context);
}

}  // namespace statedict::detail
