// A file's weights as a transformers model has them once it is loaded, and the way back.
#pragma once

#include <map>

#include "hf/transformers/fusion.hpp"
#include "hf/transformers/model_class.hpp"
#include "items/items.hpp"

namespace statedict::detail {

class LoadedWeights {
 public:
  /// What the caller knows of the model's own weights.
  struct Model {
    std::function<bool(const std::string& name)> has;
    ShapeOf shape_of = [](const std::string&) { return Dims(); };
  };

  /// As in transformers, a tensor keeps its name if the model has that one and not the new one.
  LoadedWeights(Items stored, const ModelClass& kind, const Model& model);

  /// Their tensors may be replaced, and further items added.
  Items items;

  /// The file's items with those changes, under the file's names. New ones have the model's.
  [[nodiscard]] Items as_stored() const;

 private:
  struct Group {
    std::vector<std::vector<std::size_t>> sources;  // By pattern, in `stored_`.
    std::vector<std::string> names;
    std::vector<Settings> steps;
    std::optional<Fusion> fusion = {};
    std::size_t first = 0;  // Of its outputs, in `items`.
  };

  void add_outputs(Group& group, const ModelClass& kind, const Model& model);

  Items stored_;
  std::map<std::string, Group> groups_;
  std::vector<std::pair<std::size_t, std::size_t>> renamed_;  // Places in `items` and in `stored_`.
  std::size_t count_ = 0;                                     // Of the first items.
};

}  // namespace statedict::detail
