// Joins the public `Store` to the views and outputs that opening and saving use.
#pragma once

#include <filesystem>
#include <optional>

#include "io/destination.hpp"
#include "statedict/store.hpp"

namespace statedict::detail {

/// A new view of a store, and the name in it that a `StorePath` stands for.
struct Located {
  std::shared_ptr<StoreView> view;
  std::string name;
  std::shared_ptr<Output> output = {};  ///< Null if no save can go there.
};

/// A store of statedict's own. Each call takes a new view, and so sees what has changed.
class OwnStore : public Store {
 public:
  /// Null for a user's store. It needs no RTTI, which that one may lack.
  static const OwnStore* of(const Store& store) { return store.own(); }

  [[nodiscard]] virtual Located locate(const std::string& name, const Limits& limits) const = 0;
  [[nodiscard]] virtual std::optional<std::filesystem::path> local_path(
      const std::string& /*name*/) const {
    return std::nullopt;
  }

  [[nodiscard]] Kind kind_of(const std::string& name) const final;
  [[nodiscard]] std::shared_ptr<const Reader> open(const std::string& name) const final;
  [[nodiscard]] std::vector<std::string> list(const std::string& folder) const final;

 private:
  [[nodiscard]] const OwnStore* own() const final { return this; }
};

/// These throw `ErrorKind::invalid_argument` for a null store, and a name that leads out of it.
Located locate_in_store(const StorePath& place, const Limits& limits = {});
std::optional<std::filesystem::path> local_path_of(const StorePath& place);
const std::string& name_in_store(const std::string& name);

void write_source(Store& store, const std::string& name, const Source& source);
/// The bytes of a small file. Empty if it is absent.
std::string text_in_store(const StorePath& place);

/// `name` is already printable.
SourcePtr reader_source(std::shared_ptr<const Reader> reader, std::string name);

}  // namespace statedict::detail
