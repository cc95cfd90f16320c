// A place that holds files: a folder, a bucket, a repository, or a database of your own.
#pragma once

#include <concepts>
#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "statedict/reader.hpp"
#include "statedict/save.hpp"

namespace statedict {

namespace detail {
class OwnStore;
}

/// Names are relative to the store's root, which is "", with a slash between folders. Several
/// threads may call a store at once. Whatever it cannot find out is an `Error`, and never `absent`.
class STATEDICT_API Store {
 public:
  /// What a name leads to.
  using Kind = FileKind;

  virtual ~Store() = default;

  /// What messages call it.
  [[nodiscard]] virtual std::string location() const { return "the store"; }

  /// Whether the name is a file, a folder or neither.
  [[nodiscard]] virtual Kind kind_of(const std::string& name) const = 0;
  /// A later `write` of that name must not change what the reader gives. Throws
  /// `Error::no_such_file` for a file that is absent.
  [[nodiscard]] virtual std::shared_ptr<const Reader> open(const std::string& name) const = 0;
  /// The files and folders directly in a folder, in any order. None if it is absent.
  [[nodiscard]] virtual std::vector<std::string> list(const std::string& folder) const = 0;

  /// Makes or replaces a file in one step, with the folders above it. A store that is only read
  /// need not have this and `remove`, which then throw `ErrorKind::unsupported`.
  virtual void write(const std::string& name, const Reader& bytes);
  /// A file that is absent is no error.
  virtual void remove(const std::string& name);
  /// Like `write` for a small file, but only if it still holds `expected`, or is absent where that
  /// is empty. Returns whether it wrote. This one reads and then writes, which keeps only this
  /// process's threads apart; override it if several processes may publish to one channel.
  virtual bool write_if(const std::string& name, const std::string& expected,
                        const std::string& text);

 private:
  friend class detail::OwnStore;
  [[nodiscard]] virtual const detail::OwnStore* own() const { return nullptr; }
};

/// A folder of this machine, which need not exist yet. `remote::store` gives the other stores.
STATEDICT_API std::shared_ptr<Store> folder_store(const std::filesystem::path& path);

/// What stands in for a path: a store, or `{store, "run/model.pt"}` for a name in one.
struct STATEDICT_API StorePath {
  /// An empty `inner` is the root of the store.
  template <std::derived_from<Store> AnyStore>
  StorePath(std::shared_ptr<AnyStore> root, std::string inner = {})
      : store(std::move(root)), name(std::move(inner)) {}

  /// What messages call it.
  [[nodiscard]] std::string location() const;

  std::shared_ptr<Store> store;  ///< Where it lies.
  std::string name;              ///< Relative to the root.
};

namespace detail {
STATEDICT_API SaveReport save(const StorePath& place, const Field& model,
                              const SaveOptions& options);
}

/// As for a path. The checkpoint keeps its store alive.
STATEDICT_API Checkpoint open(const StorePath& place, const OpenOptions& options = {});
/// As for a path.
STATEDICT_API Tensor load_tensor(const StorePath& place);
/// As for a path.
STATEDICT_API Tensor load_tensor(const StorePath& place, std::string_view name);

/// As for a path.
template <class Model = Dict>
LoadReport load(Model&& model, const StorePath& place, const LoadOptions& options = {}) {
  return statedict::load(std::forward<Model>(model),
                         open(place, {.verify_checksums = options.verify_checksums}), options);
}

/// As for a path.
template <class Model = Dict>
SaveReport save(const StorePath& place, const Model& model, const SaveOptions& options = {}) {
  return detail::save(place, detail::hold(model), options);
}

}  // namespace statedict
