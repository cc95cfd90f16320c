#include "statedict/open.hpp"

#include <algorithm>
#include <new>
#include <utility>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/detect.hpp"
#include "formats/distributed/read.hpp"
#include "formats/folder.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/sharded.hpp"
#include "io/sources.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace detail {
namespace {

namespace fs = std::filesystem;

// Null unless all of the folder is one checkpoint.
const Value* read_folder(const fs::path& folder, OpenContext& context) {
  for (const auto read : {read_distributed, read_distributed_safetensors, read_pytorch_folder}) {
    if (const Value* const root = read(folder, context)) return root;
  }
  return nullptr;
}

const Value* read_file(const fs::path& path, OpenContext& context) {
  const std::string name = path.filename();
  refuse_distributed_part(name);
  const SourcePtr source = context.open_file(path);
  if (name == ".metadata" || name == "data.pkl") {
    if (const Value* const root = read_folder(fs::absolute(path).parent_path(), context))
      return root;
  }
  const Value* const sharded = read_sharded(*source, path.parent_path(), context);
  const Value* const root = sharded != nullptr ? sharded : read_source(source, context);
  refuse_distributed_slices(name, context.tree);
  return root;
}

const Value* read_path(const fs::path& path, OpenContext& context) {
  std::error_code ignored;  // Opening it as a file will say what is wrong.
  // What was saved to a path opens by that path, even if it went into shards.
  if (!fs::exists(path, ignored) && fs::exists(index_of(path), ignored)) {
    return read_file(index_of(path), context);
  }
  if (!fs::is_directory(path, ignored)) return read_file(path, context);
  if (const Value* const root = read_folder(path, context)) return root;
  const fs::path file = find_checkpoint(path);
  try {
    return read_file(file, context);
  } catch (const Error& error) {
    rethrow_in(printable(file.filename().native()), error);
  }
}

template <class Read>
Checkpoint open_with(std::string name, const OpenOptions& options, const Read& read) {
  const auto tree = std::make_shared<Tree>();
  tree->name = std::move(name);
  tree->limits = options.limits;
  OpenContext context{*tree, options.verify_checksums};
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
  Checkpoint checkpoint = Internal::checkpoint(tree, root);
  // Names that collide or pass a limit fail here.
  static_cast<void>(Internal::subtree(checkpoint).names());
  return checkpoint;
}

Checkpoint open_memory(std::shared_ptr<const void> data, std::size_t size,
                       const OpenOptions& options) {
  const SourcePtr source = memory_source(std::move(data), size, "the checkpoint in memory");
  return open_with(source->name(), options, [&](OpenContext& context) {
    context.stored_bytes = size;
    const Value* const root = read_source(source, context);
    refuse_distributed_slices({}, context.tree);
    return root;
  });
}

}  // namespace
}  // namespace detail

Checkpoint open(const std::filesystem::path& path, const OpenOptions& options) {
  return detail::open_with(
      detail::printable(path.native()), options,
      [&](detail::OpenContext& context) { return detail::read_path(path, context); });
}

Checkpoint open(std::span<const std::byte> bytes, const OpenOptions& options) {
  return detail::open_memory(detail::borrowed(bytes.data()), bytes.size(), options);
}

Checkpoint open(std::vector<std::byte>&& bytes, const OpenOptions& options) {
  const auto owner = std::make_shared<std::vector<std::byte>>(std::move(bytes));
  return detail::open_memory({owner, owner->data()}, owner->size(), options);
}

}  // namespace statedict
