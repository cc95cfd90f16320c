#include "io/stream_output.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/archive_store.hpp"
#include "io/local_editor.hpp"
#include "io/spooling_destination.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"

namespace statedict::detail {
namespace {

void write_in_order(const Source& source, const WriteBytes& write) {
  constexpr std::uint64_t kBytesAtOnce = 4 << 20;
  std::vector<std::byte> buffer;
  for (std::uint64_t at = 0; at < source.size(); at += kBytesAtOnce) {
    buffer.resize(std::min(kBytesAtOnce, source.size() - at));
    source.read(at, buffer);
    write(buffer);
  }
}

class StreamDestination final : public Destination {
 public:
  explicit StreamDestination(const WriteBytes& write) : write_(write) {}

  void stage(std::uint64_t size, const std::function<void(Sink&)>& fill) override {
    if (staged_) fail_several();
    staged_ = std::make_unique<Spool>(size);
    fill(*staged_);
  }

  void stage_beside(const SideFiles& /*side*/) override { fail_several(); }

  Committed commit_file() override {
    write_in_order(*staged_, write_);
    return {};
  }

  Committed commit_shards(const ShardSet& /*shards*/) override { fail_several(); }

  [[noreturn]] static void fail_several() {
    fail(ErrorKind::invalid_argument, "several files need a path, and not a stream");
  }

 private:
  const WriteBytes& write_;
  std::unique_ptr<Spool> staged_;
};

class SequentialDestination final : public SpoolingDestination {
 public:
  SequentialDestination(const std::string& folder, CheckpointNames own, DestinationOptions given)
      : SpoolingDestination(std::move(own), std::move(given)),
        editor_(path_from(folder.empty() ? "." : folder), options().durable) {
    for (const std::string& name : {names().file, names().indexes[0]})
      expect_replaceable(editor_.path_of(name));
    expect_free_names();
    data_permissions_ = editor_.old_permissions(names());
  }

 private:
  Folder look() override { return editor_.look(); }

  void remove(const std::string& name) override {
    remove_file(editor_.path_of(name + std::string(kPartialEnd)));
    editor_.remove(name);
  }

  // The old file stays until the new one is whole, if only under another name.
  void put(const std::string& name, const Source& source, const std::string& like) override {
    const std::filesystem::path path = editor_.path_of(name);
    const std::filesystem::path spare = editor_.path_of(name + std::string(kPartialEnd));
    const std::optional<Permissions> old =
        like == names().file ? data_permissions_ : permissions_of(editor_.path_of(like));
    expect_replaceable(path);
    editor_.make_room_for(name);
    write_new(spare, source, old);
    if (!try_rename(spare, path)) write_new(path, source, old);
    remove_file(spare);
    if (options().durable) sync_folder(path.parent_path());
  }

  void write_new(const std::filesystem::path& path, const Source& source,
                 const std::optional<Permissions>& old) const {
    remove_file(path);
    const File file = File::create(path, old.has_value());
    try {
      if (old) inherit_permissions(file, *old);
      write_in_order(source, [&](std::span<const std::byte> bytes) { file.append(bytes); });
      if (options().durable) file.sync();
    } catch (...) {
      remove_file(path);
      throw;
    }
  }

  LocalEditor editor_;
  std::optional<Permissions> data_permissions_;
};

}  // namespace

std::unique_ptr<Destination> StreamOutput::destination(const std::string& /*folder*/,
                                                       CheckpointNames /*names*/,
                                                       DestinationOptions options) {
  if (options.makes_folder) StreamDestination::fail_several();
  return std::make_unique<StreamDestination>(write_);
}

std::shared_ptr<StoreView> StreamOutput::store() {
  return std::make_shared<ArchiveStore>("", std::vector<std::string_view>(), nullptr);
}

std::unique_ptr<Destination> sequential_destination(const std::string& folder,
                                                    CheckpointNames names,
                                                    DestinationOptions options) {
  return std::make_unique<SequentialDestination>(folder, std::move(names), std::move(options));
}

}  // namespace statedict::detail
