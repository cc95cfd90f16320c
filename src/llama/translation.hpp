// What a family makes of one model's config: llama.cpp's settings, tensors and tables.
#pragma once

#include <optional>
#include <span>

#include "llama/family.hpp"
#include "llama/formulas.hpp"
#include "statedict/recipe.hpp"

namespace statedict::detail {

/// What a llama.cpp model and its source disagree on. Each side is in words.
struct Disagreement {
  std::string name;
  std::string in_file;
  std::string in_source;
};

struct TensorName {
  std::string in_source;
  std::string in_file;
  bool is_required;
};

/// A vector that llama.cpp takes as a tensor, and that follows from the config.
struct FamilyTable {
  std::string name;
  std::vector<float> values;
};

class Translation {
 public:
  /// `files` is a dict of the model's other JSON files. Both must outlive this. Throws
  /// `ErrorKind::unsupported` for a setting that is unknown, or that llama.cpp would not follow.
  Translation(Family family, const Value& config, const Value* files);

  [[nodiscard]] const Family& family() const { return family_; }
  /// The config, with the family's defaults and values.
  Settings value_of(const std::string& name);

  std::vector<TypedItem> settings();
  std::vector<Disagreement> compare_settings(std::span<const TypedItem> file);
  std::vector<FamilyTable> tables();
  /// Its steps work on the source's names.
  Recipe recipe();
  std::vector<TensorName> tensor_names();
  /// Throws `ErrorKind::mismatch` if the config is that of a model of another size.
  void expect_shape(const TensorName& name, const Dims& shape);

 private:
  void expect_known_keys(const Settings& config) const;
  const Value* resolved(const Value& step);

  Family family_;
  Formulas formulas_;
};

/// "llama.block_count" for "block_count", without the type that may follow a colon.
std::string key_in_file(const Family& family, std::string_view setting);
/// The formula of a setting, which may be an object with more.
Settings formula_of(const Settings& setting);
/// The value of a key as people write it: a float32 gets the fewest digits that give it.
const Value* plain_value(const TypedItem& item, Tree& tree);

}  // namespace statedict::detail
