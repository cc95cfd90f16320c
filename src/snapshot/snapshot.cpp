#include "statedict/snapshot.hpp"

#include "base/fail.hpp"
#include "base/memory.hpp"
#include "model/describe.hpp"
#include "snapshot/pack.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {

Checkpoint snapshot(const Field& model) {
  const Checkpoint live = describe(model);
  const std::string name = "a snapshot of " + Internal::subtree(live).description();
  try {
    return pack(live, name, allocate);
  } catch (const Error& error) {
    rethrow_in("cannot take " + name, error);
  }
}

}  // namespace statedict::detail
