// The members of a zip or tar archive as a store.
#pragma once

#include <functional>
#include <map>
#include <optional>

#include "io/store.hpp"

namespace statedict::detail {

class ArchiveStore final : public StoreView {
 public:
  /// Gives the bytes of a member, by its position in the archive.
  using OpenMember = std::function<SourcePtr(std::size_t position)>;

  /// Of members with one name, the last counts, as it does when the archive is unpacked.
  ArchiveStore(std::string location, const std::vector<std::string_view>& names,
               OpenMember open_member);

  /// No other thread may use the store meanwhile.
  void open_with(OpenMember open_member) { open_member_ = std::move(open_member); }

  Kind kind_of(const std::string& name) override;
  SourcePtr open(const std::string& name) override;
  std::vector<std::string> list(const std::string& folder) override;
  [[nodiscard]] std::string location(const std::string& name) const override {
    return Folder::joined(location_, name);
  }
  std::string identity(const std::string& name) override;

  /// The folders that have a file directly in them, each before those below it.
  [[nodiscard]] std::vector<std::string> folders() const;

 private:
  std::string location_;
  std::map<std::string, std::size_t, std::less<>> positions_;
  OpenMember open_member_;
};

/// A member's name without "." segments and doubled slashes, with each ".." followed. Nullopt if it
/// leads out of the archive.
std::optional<std::string> normal_member_name(std::string_view name);

}  // namespace statedict::detail
