#include "hf/open_model.hpp"

#include "formats/detect.hpp"

namespace statedict::detail {

Checkpoint know_model(const std::shared_ptr<Tree>& /*tree*/, const Checkpoint& opened,
                      std::span<const Home> /*homes*/, const OpenOptions& /*options*/) {
  return opened;
}

}  // namespace statedict::detail
