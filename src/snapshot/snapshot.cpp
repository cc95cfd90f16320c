#include "statedict/snapshot.hpp"

#include "core/fail.hpp"
#include "core/internal.hpp"
#include "core/memory.hpp"
#include "plan/describe.hpp"
#include "snapshot/pack.hpp"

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
