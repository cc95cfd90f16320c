// A checkpoint, and the lists that C reads of it.
#pragma once

#include <deque>
#include <map>
#include <mutex>

#include "statedict/checkpoint.hpp"
#include "statedict/statedict.h"

// NOLINTNEXTLINE(readability-identifier-naming)
struct statedict_checkpoint {
  statedict::Checkpoint checkpoint;
  std::vector<statedict_tensor> tensors = {};
  std::vector<statedict_tensor> stored = {};
  std::vector<statedict_value> values = {};
  std::deque<std::string> texts = {};                      // What the lists point at.
  std::map<std::string_view, std::size_t> positions = {};  // Of the tensors, by name.

  mutable std::mutex mutex = {};
  mutable std::map<std::size_t, statedict::TensorView> views = {};

  const char* keep(std::string_view text) { return texts.emplace_back(text).c_str(); }
};
