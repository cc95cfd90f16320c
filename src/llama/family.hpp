// A family of models is a JSON file; docs/families.md has its keys.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "hf/settings.hpp"

namespace statedict::detail {

class Family {
 public:
  /// Of JSON text. Throws `ErrorKind::invalid_argument` for an unknown key or parent.
  static Family parse(std::string_view json);
  /// A built-in one's name, or the path of a file.
  static Family named(const std::string& name);
  /// The built-in ones that are more than a parent of others.
  static std::vector<Family> all();

  /// With what it has from its parent.
  Settings operator[](std::string_view key) const { return Settings(root_)[key]; }
  [[nodiscard]] std::string text(std::string_view key) const { return Settings(root_).text(key); }
  [[nodiscard]] std::vector<std::string> texts(std::string_view key) const {
    return Settings(root_).texts(key);
  }
  /// A user's own family as it was given, which travels in the file. Empty for a built-in one.
  [[nodiscard]] const std::string& own_json() const { return own_json_; }

 private:
  Family(std::string_view json, const std::vector<Family>& parents);
  static const std::vector<Family>& built_in();

  std::shared_ptr<Tree> tree_ = std::make_shared<Tree>();
  const Value* root_;
  std::string own_json_;
};

}  // namespace statedict::detail
