#include "channel/stored_publisher.hpp"

#include <random>
#include <set>

#include "base/fail.hpp"
#include "base/name_index.hpp"
#include "channel/exchange.hpp"
#include "formats/delta/manifest.hpp"
#include "formats/delta/write.hpp"
#include "formats/layout_source.hpp"
#include "io/leftovers.hpp"
#include "io/own_store.hpp"
#include "save/save.hpp"
#include "snapshot/outline.hpp"
#include "tensor/tie_table.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

std::string random_digits() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}", random(), random());
}

// The publisher's copy of a version, which is filled in while that version is encoded.
class VersionCopy {
 public:
  /// It takes over the memory of `last`, an earlier copy, wherever only one tensor is based on it.
  VersionCopy(const Checkpoint& plain, const Checkpoint& last) {
    const std::vector<Entry>& old = last.entries();
    NameIndex old_names(old.size());
    for (std::size_t i = 0; i < old.size(); ++i) old_names.insert(old[i].name(), i);
    const auto old_tensor = [&](const std::string& name, DType dtype, const Shape& shape) {
      const std::optional<std::size_t> found = old_names.find(name);
      const bool fits = found && old[*found].dtype() == dtype && old[*found].shape() == shape;
      return fits ? Internal::tensor(old[*found]).get() : nullptr;
    };
    TieTable<bool> seen;
    TieTable<int> uses;
    for (const Entry& entry : plain.entries()) {
      const LazyTensor* const base = old_tensor(entry.name(), entry.dtype(), entry.shape());
      const bool is_first = seen.emplace(Internal::tensor(entry).get(), true).second;
      if (is_first && base != nullptr) ++uses[base];
    }
    const auto make = [&](const std::string& name, DType dtype, const Dims& shape) {
      const LazyTensor* const base = old_tensor(name, dtype, shape);
      if (base != nullptr && !base->pieces.empty() && uses[base] == 1) {
        reused_.insert(base->pieces[0].storage.get());
        return dense_tensor(base->pieces[0].storage, dtype, shape);
      }
      const std::uint64_t bytes = LazyTensor{dtype, shape}.nbytes();
      return dense_tensor(memory_storage(std::shared_ptr<std::byte>(allocate(bytes)), bytes), dtype,
                          shape);
    };
    const auto tree = std::make_shared<Tree>();
    tree->name = "the last version";
    tree->limits = Internal::subtree(plain).tree->limits;
    checkpoint = Internal::checkpoint(tree, read_manifest(manifest_of(plain, {}), *tree, make));
    entries_ = checkpoint.entries();
  }

  void take(std::size_t entry, std::uint64_t offset, std::span<const std::byte> bytes,
            bool has_changed) const {
    const Storage& storage = *Internal::tensor(entries_[entry])->pieces[0].storage;
    if (has_changed || !reused_.contains(&storage))
      std::memcpy(const_cast<std::byte*>(storage.address()) + offset, bytes.data(), bytes.size());
  }

  Checkpoint checkpoint;

 private:
  std::span<const Entry> entries_;
  std::set<const Storage*> reused_;
};

bool is_lost(const Error& error) {
  return error.is_no_such_file() || error.kind() == ErrorKind::corrupt ||
         error.kind() == ErrorKind::checksum;
}

}  // namespace

void StoredPublisher::publish(const Checkpoint& weights, std::uint64_t number) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<const ChannelFolder::State> old = folder_.last_seen();
  const std::vector<StoredVersion>& versions = old->index.versions;
  if (!versions.empty()) expect_newer(number, versions.back().number);
  const Checkpoint plain = as_plain_data(weights);
  std::vector<std::string> notes;
  LayoutOptions options = layout_options(Format::delta, plain, {}, notes);
  ReadBudget budget;
  for (const Entry& entry : plain.entries()) budget.admit(entry.name(), *Internal::tensor(entry));

  // From here on the copy is between two versions, so after an error there is none.
  std::optional<Checkpoint> last = std::exchange(last_, std::nullopt);
  if (versions.empty() || versions.back().digest != last_digest_) last.reset();
  const VersionCopy copy(plain, last.value_or(Checkpoint()));
  const ChunkWatcher fill_copy = std::bind_front(&VersionCopy::take, &copy);
  std::optional<EncodedDelta> delta;
  try {
    if (!versions.empty()) {
      options.base =
          last ? *last
               : old->index.open_latest(folder_.opener(), {.limits = folder_.options().limits});
      delta = encode_delta(plain, options, fill_copy);
    }
  } catch (const Error& error) {
    // A whole version mends a channel whose files are damaged.
    if (last || !is_lost(error)) throw;
  }
  options.base.reset();
  last.reset();

  std::optional<EncodedDelta> whole;
  if (!delta) {
    whole = encode_delta(plain, options, fill_copy);
  } else if (versions.size() - old->index.newest_whole() >= folder_.options().whole_every ||
             delta->base_digest != versions.back().digest) {
    whole = encode_delta(copy.checkpoint, options);
    if (delta->base_digest != versions.back().digest || delta->layout.size > whole->layout.size / 2)
      delta.reset();
  }

  const StoredVersion version{number, random_digits(), (whole ? whole : delta).value().digest,
                              delta ? delta->layout.size : 0, whole ? whole->layout.size : 0};
  for (const auto& [file, name] :
       {std::pair(&delta, version.delta_name()), std::pair(&whole, version.whole_name())}) {
    const StorePath place = folder_.at(name);
    if (*file) write_source(*place.store, place.name, LayoutSource((*file)->layout, {}));
  }
  commit(*old, version);
  last_ = copy.checkpoint;
  last_digest_ = version.digest;
}

void StoredPublisher::commit(const ChannelFolder::State& old, const StoredVersion& version) {
  ChannelIndex next = old.index;
  if (next.versions.empty()) {
    next.id = random_digits();
  } else if (version.whole_bytes > 0) {
    next.versions.erase(next.versions.begin(),
                        next.versions.begin() + static_cast<std::ptrdiff_t>(next.newest_whole()));
    next.versions[0].delta_bytes = 0;
  }
  next.versions.push_back(version);
  ++next.count;
  if (!folder_.commit(old, next)) {
    // The write may have landed although its answer was lost, and another come after it.
    const ChannelIndex now = folder_.look()->index;
    if (std::ranges::count(now.versions, version.tag, &StoredVersion::tag) > 0) return;
    for (const std::string& name : {version.delta_name(), version.whole_name()})
      folder_.at(name).store->remove(folder_.at(name).name);
    fail(ErrorKind::invalid_argument,
         "another publisher has come first, with version {}; use a higher number",
         now.versions.empty() ? 0 : now.versions.back().number);
  }
  try {
    if (version.whole_bytes > 0 || !has_tidied_) remove_unlisted(next);
    has_tidied_ = true;
  } catch (const Error&) {
    has_tidied_ = false;  // The version is out all the same, and the next publish tries again.
  }
}

// Those of dropped versions, and what killed publishers have left. A file of a later version may
// belong to a publish that is under way.
void StoredPublisher::remove_unlisted(const ChannelIndex& index) const {
  std::set<std::string> listed;
  for (const StoredVersion& version : index.versions) {
    if (version.delta_bytes > 0) listed.insert(version.delta_name());
    if (version.whole_bytes > 0) listed.insert(version.whole_name());
  }
  const StorePath place = folder_.at({});
  const std::vector<std::string> names = place.store->list(place.name);
  for (const std::string& name : names) {
    const std::optional<std::uint64_t> number = version_in_name(name);
    if (number && *number <= index.versions.back().number && !listed.contains(name))
      place.store->remove(folder_.at(name).name);
  }
  if (const auto path = local_path_of(place)) remove_lone_leftovers(*path, names);
}

}  // namespace statedict::detail
