// The step that gives a file's weights the names and shapes that a live transformers model has.
#pragma once

#include <map>
#include <string>

#include "statedict/transform.hpp"

namespace statedict::detail {

/// `config_json` names the model's class, and `shapes` are those of its weights.
Transform as_transformers_loads(std::string config_json, std::map<std::string, Shape> shapes);

}  // namespace statedict::detail
