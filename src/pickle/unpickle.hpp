// Turns a pickle of protocol 0 to 5 into values, and runs nothing. Python's own containers become
// plain values; any other class, function or call stays inert, as a `Global` or an `Object`.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "base/source.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

class PickleInput;
class PickleScanner;

struct Unpickled {
  const Value* root = nullptr;
  std::uint64_t end = 0;  ///< The offset after the pickle.
  /// Every `Object`, each after those that its arguments and its state refer to, cycles aside.
  /// A format can therefore rewrite them in one pass.
  std::vector<Value*> objects = {};
  bool ended_cleanly = true;  ///< Only the root was left on the stack.
};

/// What a format knows that the pickle does not. Each may be unset.
struct PickleHooks {
  /// Gives the value that a persistent id stands for. In protocol 0 the id is text.
  std::function<const Value*(const Value& id)> persistent_load = {};
  /// May read the rest of a call that starts with `function`, and give its result. It is asked only
  /// about pickles that lie in memory, and not about every call.
  std::function<std::optional<Value>(const Global& function, PickleScanner& call)> shortcut = {};
  /// Told of each object once it has its state, for a format that puts bytes of its own there.
  std::function<void(Object& object, PickleInput& input)> after_build = {};
};

/// Reads the pickle at `offset` into `tree`, and raises `tree.limits.visits` to suit its size.
/// Time and memory are linear in that size. Throws `ErrorKind::corrupt`, `limit` or `unsupported`.
Unpickled unpickle(const Source& source, std::uint64_t offset, Tree& tree,
                   const PickleHooks& hooks = {});

}  // namespace statedict::detail
