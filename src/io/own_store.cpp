#include "io/own_store.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/archive_store.hpp"
#include "io/local_destination.hpp"
#include "io/local_editor.hpp"
#include "io/sources.hpp"
#include "io/spooling_destination.hpp"
#include "os/folders.hpp"
#include "os/locks.hpp"
#include "os/paths.hpp"
#include "tensor/storage.hpp"

namespace statedict::detail {
namespace {

class ReaderSource final : public Source {
 public:
  ReaderSource(std::shared_ptr<const Reader> reader, std::string name)
      : reader_(std::move(reader)), size_(reader_->size()), name_(std::move(name)) {}

  [[nodiscard]] const std::string& name() const override { return name_; }
  [[nodiscard]] std::uint64_t size() const override { return size_; }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    check_range(*this, offset, out.size());
    if (!out.empty()) reader_->read(offset, out);
  }

 private:
  std::shared_ptr<const Reader> reader_;
  std::uint64_t size_;
  std::string name_;
};

class SourceReader final : public Reader {
 public:
  explicit SourceReader(SourcePtr source) : source_(std::move(source)) {}

  [[nodiscard]] std::uint64_t size() const override { return source_->size(); }
  void read(std::uint64_t offset, std::span<std::byte> out) const override {
    source_->read(offset, out);
  }

 private:
  SourcePtr source_;
};

bool compare_and_write(const StorePath& place, const std::string& expected,
                       const std::string& text) {
  if (text_in_store(place) != expected) return false;
  write_source(*place.store, place.name, *memory_source(borrowed(text.data()), text.size(), {}));
  return true;
}

// A user's store is given only plain names: no slash at the end, and no "." or "..".
class UserStore final : public StoreView,
                        public Output,
                        public std::enable_shared_from_this<UserStore> {
 public:
  explicit UserStore(std::shared_ptr<Store> store) : store_(std::move(store)) {}

  Kind kind_of(const std::string& name) override {
    return plain(name).empty() ? Kind::folder : store_->kind_of(plain(name));
  }

  SourcePtr open(const std::string& name) override {
    std::shared_ptr<const Reader> reader = store_->open(plain(name));
    if (!reader) fail_no_such_file();
    return reader_source(std::move(reader), printable(location(name)));
  }

  std::vector<std::string> list(const std::string& folder) override {
    std::vector<std::string> names = store_->list(plain(folder));
    for (const std::string& name : names) {
      if (is_within_folder(name) && name.find('/') == std::string::npos) continue;
      fail(ErrorKind::invalid_argument, "the store lists '{}', which is no name in one folder",
           printable(name));
    }
    return names;
  }

  [[nodiscard]] std::string location(const std::string& name) const override {
    return Folder::joined(store_->location(), name);
  }
  std::string identity(const std::string& name) override {
    return fmt::format("store {} {}", static_cast<const void*>(store_.get()), plain(name));
  }

  std::shared_ptr<StoreView> store() override { return shared_from_this(); }
  std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                           DestinationOptions options) override {
    return std::make_unique<Writer>(store_, Folder(store(), folder), std::move(names),
                                    std::move(options));
  }

 private:
  class Writer final : public SpoolingDestination {
   public:
    Writer(std::shared_ptr<Store> store, Folder folder, CheckpointNames own,
           DestinationOptions given)
        : SpoolingDestination(std::move(own), std::move(given)),
          store_(std::move(store)),
          folder_(std::move(folder)) {
      expect_free_names();
    }

   private:
    Folder look() override { return folder_; }
    void remove(const std::string& name) override {
      if (folder_.kind_of(name) == Kind::file) store_->remove(plain(folder_.path_of(name)));
    }
    void put(const std::string& name, const Source& source, const std::string& /*like*/) override {
      write_source(*store_, plain(folder_.path_of(name)), source);
    }

    std::shared_ptr<Store> store_;
    Folder folder_;
  };

  static std::string plain(const std::string& name) {
    return normal_member_name(name_in_store(name)).value_or("");
  }

  std::shared_ptr<Store> store_;
};

class FolderStore final : public OwnStore {
 public:
  explicit FolderStore(std::filesystem::path root) : root_(std::move(root)) {}

  [[nodiscard]] std::string location() const override { return path_text(root_); }
  [[nodiscard]] std::optional<std::filesystem::path> local_path(
      const std::string& name) const override {
    return path_of(name);
  }
  [[nodiscard]] Located locate(const std::string& name, const Limits& /*limits*/) const override {
    const auto output = std::make_shared<LocalOutput>();
    return {output->store(), path_text(path_of(name)), output};
  }

  void write(const std::string& name, const Reader& bytes) override {
    const std::filesystem::path path = path_of(name);
    const SideFiles::File file{name, reader_source({std::shared_ptr<void>(), &bytes}, {})};
    const CheckpointNames names{
        path_text(path.filename()), {}, [](std::string_view) { return false; }, {}};
    const auto destination =
        LocalOutput().destination(path_text(path.parent_path()), names, {.makes_folder = true});
    destination->stage(bytes.size(), [&](Sink& sink) { copy_side_file(file, sink); });
    destination->commit_file();
  }

  void remove(const std::string& name) override {
    const std::filesystem::path path = path_of(name);
    LocalEditor(path.parent_path(), false).remove(path_text(path.filename()));
  }

  bool write_if(const std::string& name, const std::string& expected,
                const std::string& text) override {
    const std::filesystem::path path = path_of(name);
    make_folders(path.parent_path());
    // The write itself takes the usual lock of that name.
    LockFile lock(commit_lock_of(path_from(path_text(path) + ".if")), nullptr);
    lock.keep(false);
    return compare_and_write({std::shared_ptr<Store>(std::shared_ptr<void>(), this), name},
                             expected, text);
  }

 private:
  [[nodiscard]] std::filesystem::path path_of(const std::string& name) const {
    return name.empty() ? root_ : root_ / path_from(name_in_store(name));
  }

  std::filesystem::path root_;
};

const OwnStore* own_store_of(const StorePath& place) {
  if (!place.store) fail(ErrorKind::invalid_argument, "the store is null");
  name_in_store(place.name);
  return OwnStore::of(*place.store);
}

}  // namespace

FileKind OwnStore::kind_of(const std::string& name) const {
  const Located place = locate(name_in_store(name), {});
  return place.view->kind_of(place.name);
}

std::shared_ptr<const Reader> OwnStore::open(const std::string& name) const {
  const Located place = locate(name_in_store(name), {});
  try {
    return std::make_shared<SourceReader>(place.view->open(place.name));
  } catch (const Error& error) {
    rethrow_in(printable(place.view->location(place.name)), error);
  }
}

std::vector<std::string> OwnStore::list(const std::string& folder) const {
  const Located place = locate(name_in_store(folder), {});
  try {
    return place.view->list(place.name);
  } catch (const Error& error) {
    if (error.is_no_such_file() && place.view->kind_of(place.name) == Kind::absent) return {};
    rethrow_in(printable(place.view->location(place.name)), error);
  }
}

Located locate_in_store(const StorePath& place, const Limits& limits) {
  if (const OwnStore* const own = own_store_of(place)) return own->locate(place.name, limits);
  const auto view = std::make_shared<UserStore>(place.store);
  return {view, place.name, view};
}

std::optional<std::filesystem::path> local_path_of(const StorePath& place) {
  const OwnStore* const own = own_store_of(place);
  return own != nullptr ? own->local_path(place.name) : std::nullopt;
}

const std::string& name_in_store(const std::string& name) {
  if (name.empty() || is_within_folder(name)) return name;
  fail(ErrorKind::invalid_argument, "'{}' leads out of the store", printable(name));
}

void write_source(Store& store, const std::string& name, const Source& source) {
  store.write(name, SourceReader({SourcePtr(), &source}));
}

std::string text_in_store(const StorePath& place) {
  try {
    const Located file = locate_in_store(place);
    const SourcePtr source = file.view->open(file.name);
    if (source->size() > Limits{}.header_bytes)
      fail(ErrorKind::corrupt, "it has {}, and should be small", size_text(source->size()));
    if (source->size() == 0) fail(ErrorKind::corrupt, "it is empty");
    return read_string(*source, 0, source->size());
  } catch (const Error& error) {
    if (error.is_no_such_file()) return {};
    rethrow_in(printable(place.location()), error);
  }
}

SourcePtr reader_source(std::shared_ptr<const Reader> reader, std::string name) {
  return std::make_shared<ReaderSource>(std::move(reader), std::move(name));
}

}  // namespace statedict::detail

namespace statedict {

void Store::write(const std::string& /*name*/, const Reader& /*bytes*/) {
  throw Error(ErrorKind::unsupported, "the store can only be read");
}

void Store::remove(const std::string& /*name*/) {
  throw Error(ErrorKind::unsupported, "the store can only be read");
}

bool Store::write_if(const std::string& name, const std::string& expected,
                     const std::string& text) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  return detail::compare_and_write({std::shared_ptr<Store>(std::shared_ptr<void>(), this), name},
                                   expected, text);
}

std::string StorePath::location() const {
  return detail::Folder::joined(store ? store->location() : "", name);
}

std::shared_ptr<Store> folder_store(const std::filesystem::path& path) {
  detail::expect_local(detail::path_text(path));
  return std::make_shared<detail::FolderStore>(
      std::filesystem::absolute(path.empty() ? "." : path));
}

}  // namespace statedict
