#include "load/open.hpp"

#include <algorithm>
#include <new>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/detect.hpp"
#include "formats/distributed/read.hpp"
#include "formats/notes.hpp"
#include "hf/resolve_read.hpp"
#include "io/commit_journal.hpp"
#include "io/local_store.hpp"
#include "io/own_store.hpp"
#include "io/sources.hpp"
#include "load/open_model.hpp"
#include "os/paths.hpp"
#include "statedict/reader.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {

namespace {
Checkpoint open_stored(const StorePath& place, const OpenOptions& options);
}

Checkpoint open_with(std::string name, const OpenOptions& options,
                     const std::function<const Value*(OpenContext&)>& read) {
  const auto tree = std::make_shared<Tree>();
  tree->name = std::move(name);
  tree->limits = options.limits;
  OpenContext context{.tree = *tree,
                      .verify_checksums = options.verify_checksums,
                      .options = options,
                      .read_folders = read_folders_in_archive,
                      .open_base = [&] { return open_if_given(options.base, options); }};
  const Value* root = nullptr;
  try {
    root = read(context);
  } catch (const Error& error) {
    rethrow_in(tree->name, error);
  } catch (const std::bad_alloc&) {
    tree->clear();
    fail(ErrorKind::limit, "{}: there is not enough memory to open it", tree->name);
  }
  std::vector<std::string>& callables = tree->callables;
  std::ranges::sort(callables);
  callables.erase(std::unique(callables.begin(), callables.end()), callables.end());
  tree->limit_expansion(context.stored_bytes);
  const Checkpoint checkpoint = Internal::checkpoint(tree, root);
  // Names that collide or pass a limit fail here.
  const Names& names = Internal::subtree(checkpoint).names();
  try {
    if (tree->may_hide_tensors) note_unlisted_tensors(names, *tree);
    return know_model(tree, checkpoint, context.homes, options);
  } catch (const Error& error) {
    rethrow_in(tree->name, error);
  }
}

std::optional<Checkpoint> open_if_given(const CheckpointSource& source,
                                        const OpenOptions& options) {
  const OpenOptions own{options.verify_checksums, options.limits};
  if (const auto* store = std::get_if<std::shared_ptr<Store>>(&source))
    return open_stored(*store, own);
  const auto* path = std::get_if<std::filesystem::path>(&source);
  if (path == nullptr) return std::get<Checkpoint>(source);
  return path->empty() ? std::nullopt : std::optional(open_local(*path, own));
}

Checkpoint open_in_folder(const Folder& folder, const std::string& name) {
  return open_with(printable(folder.location(name)), {},
                   [&](OpenContext& context) { return read_named(folder, name, context); });
}

Checkpoint open_source(const SourcePtr& source, const OpenOptions& options) {
  const Checkpoint opened = open_with(source->name(), options, [&](OpenContext& context) {
    context.stored_bytes = source->size();
    const Value* const root = read_source(source, context);
    refuse_distributed_slices({}, context.tree);
    note_rank_piece(*root, context.tree);
    return root;
  });
  return with_own_names(opened, options);
}

// Another process may save to the path meanwhile, and a checkpoint of several files is not opened
// in one step. So it is opened again until no save has come between.
Checkpoint open_local(const std::filesystem::path& path, const OpenOptions& options) {
  constexpr int kMostAttempts = 40;
  const std::string name = shown_path(path_text(path));
  for (int attempt = 1; attempt <= kMostAttempts; ++attempt) {
    const auto store = std::make_shared<LocalStore>(path.parent_path(), true);
    try {
      Checkpoint checkpoint = open_with(name, options, [&](OpenContext& context) {
        expect_local(path_text(path));
        return read_named(Folder(store), path_text(path.filename()), context);
      });
      if (store->opened_one_version()) {
        store->stop_watching();
        return checkpoint;
      }
    } catch (const Error&) {
      if (attempt == kMostAttempts || !store->has_changed()) throw;
    }
    std::this_thread::sleep_for(std::chrono::microseconds(100) * attempt);
  }
  fail(ErrorKind::io, "{}: it was saved over each of the {} times that it was opened", name,
       kMostAttempts);
}

namespace {

Checkpoint open_stored(const StorePath& place, const OpenOptions& options) {
  if (const auto path = local_path_of(place)) return open_local(*path, options);
  return open_with(printable(place.location()), options, [&](OpenContext& context) {
    Located located = locate_in_store(place, options.limits);
    std::string& name = located.name;
    name.erase(name.find_last_not_of('/') + 1);
    const Value* const root = read_named(Folder(located.view, std::string(folder_name(name))),
                                         std::string(file_name(name)), context);
    for (std::string& note : located.view->finish_opening()) context.tree.add_note(std::move(note));
    return root;
  });
}

Checkpoint open_memory(std::shared_ptr<const void> data, std::size_t size,
                       const OpenOptions& options) {
  return open_source(memory_source(std::move(data), size, "the checkpoint in memory"), options);
}

}  // namespace
}  // namespace detail

Checkpoint open(const std::filesystem::path& path, const OpenOptions& options) {
  return detail::with_own_names(detail::open_local(path, options), options);
}

Checkpoint open(const std::filesystem::path& path) { return detail::open_local(path, {}); }

Checkpoint open(const StorePath& place, const OpenOptions& options) {
  return detail::with_own_names(detail::open_stored(place, options), options);
}

Checkpoint open(std::shared_ptr<const Reader> reader, const OpenOptions& options) {
  if (!reader) throw Error(ErrorKind::invalid_argument, "the reader is null");
  return detail::open_source(detail::reader_source(std::move(reader), "the stream"), options);
}

Checkpoint open(std::span<const std::byte> bytes, const OpenOptions& options) {
  return detail::open_memory(detail::borrowed(bytes.data()), bytes.size(), options);
}

Checkpoint open(std::vector<std::byte>&& bytes, const OpenOptions& options) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return detail::open_memory({owner, owner->data()}, owner->size(), options);
}

}  // namespace statedict
