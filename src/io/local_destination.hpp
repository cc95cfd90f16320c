// Saves to a folder of this machine.
#pragma once

#include <filesystem>
#include <memory>

#include "io/destination.hpp"
#include "io/local_store.hpp"

namespace statedict::detail {

/// The file system, in which names are paths. A destination refuses names that may not be replaced,
/// and removes what killed saves to them have left.
class LocalOutput final : public Output {
 public:
  std::shared_ptr<StoreView> store() override { return std::make_shared<LocalStore>(""); }
  std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                           DestinationOptions options) override;
  [[nodiscard]] std::string location(const std::string& name) const override { return name; }
};

}  // namespace statedict::detail
