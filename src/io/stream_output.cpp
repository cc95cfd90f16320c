#include "io/stream_output.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "io/leftovers.hpp"
#include "io/sources.hpp"
#include "io/spooling_destination.hpp"
#include "os/atomic_file.hpp"
#include "os/folders.hpp"
#include "os/paths.hpp"
#include "tensor/storage.hpp"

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

class StreamDestination final : public SpoolingDestination {
 public:
  explicit StreamDestination(const WriteBytes& write) : write_(write) {}

  Committed commit_file() override {
    write_in_order(staged().front(), write_);
    return {};
  }

  Committed commit_shards(const ShardSet& /*shards*/) override { fail_several(); }

  [[noreturn]] static void fail_several() {
    fail(ErrorKind::invalid_argument, "several files need a path, and not a stream");
  }

 private:
  const WriteBytes& write_;
};

class SequentialDestination final : public SpoolingDestination {
 public:
  SequentialDestination(const std::string& folder, CheckpointNames names,
                        DestinationOptions options)
      : folder_(path_from(folder.empty() ? "." : folder)),
        names_(std::move(names)),
        options_(std::move(options)) {
    for (const std::string& name : {names_.file, names_.indexes[0]}) {
      expect_replaceable(folder_ / path_from(name));
      if (!options_.overwrite && name_exists(folder_ / path_from(name)))
        fail_exists(path_from(name));
    }
  }

  Committed commit_file() override {
    put(names_.file, staged().front());
    for (const auto& names : {indexed_shards(folder_, names_), names_.indexes}) remove(names);
    return {{names_.file}, {}};
  }

  Committed commit_shards(const ShardSet& shards) override {
    const std::vector<std::string> old = indexed_shards(folder_, names_);
    std::vector<std::string> names = shards.names(0);
    for (unsigned attempt = 1; std::ranges::find_first_of(names, old) != names.end(); ++attempt)
      names = shards.names(attempt);
    auto source = staged().begin();
    for (const std::string& name : names) put(name, *source++);
    const std::string index = shards.index_text(names);
    put(names.emplace_back(names_.indexes[0]),
        *memory_source(borrowed(index.data()), index.size(), {}));
    remove({names_.file});
    remove(old);
    return {names, {}};
  }

 private:
  void remove(const std::vector<std::string>& names) const {
    for (const std::string& name : names) remove_file(folder_ / path_from(name));
  }

  void write_new(const std::filesystem::path& path, const Source& source) const {
    remove_file(path);
    const File file = File::create(path);
    try {
      write_in_order(source, [&](std::span<const std::byte> bytes) { file.append(bytes); });
      if (options_.durable) file.sync();
    } catch (...) {
      remove_file(path);
      throw;
    }
  }

  // The old file stays until the new one is whole, if only under another name.
  void put(const std::string& name, const Source& source) const {
    const std::filesystem::path path = folder_ / path_from(name);
    const std::filesystem::path spare = folder_ / path_from(name + ".partial");
    write_new(spare, source);
    if (!try_rename(spare, path)) write_new(path, source);
    remove_file(spare);
    if (options_.durable) sync_folder(folder_);
  }

  std::filesystem::path folder_;
  CheckpointNames names_;
  DestinationOptions options_;
};

}  // namespace

std::unique_ptr<Destination> StreamOutput::destination(const std::string& /*folder*/,
                                                       CheckpointNames /*names*/,
                                                       DestinationOptions options) {
  if (options.makes_folder) StreamDestination::fail_several();
  return std::make_unique<StreamDestination>(write_);
}

SourcePtr StreamOutput::open(const std::string& /*name*/) {
  fail(ErrorKind::io, "a stream has no files");
}

std::unique_ptr<Destination> sequential_destination(const std::string& folder,
                                                    CheckpointNames names,
                                                    DestinationOptions options) {
  return std::make_unique<SequentialDestination>(folder, std::move(names), std::move(options));
}

}  // namespace statedict::detail
