// Saves to what can only be written in order. Each file is put together in a spool first.
#pragma once

#include <functional>

#include "io/destination.hpp"

namespace statedict::detail {

/// Takes the next bytes, or throws.
using WriteBytes = std::function<void(std::span<const std::byte> bytes)>;

/// One file, whatever its name. It has nothing to list.
class StreamOutput final : public Output, private Store {
 public:
  explicit StreamOutput(WriteBytes write) : write_(std::move(write)) {}

  Store& store() override { return *this; }
  std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                           DestinationOptions options) override;
  [[nodiscard]] std::string location(const std::string& name) const override { return name; }

 private:
  Kind kind_of(const std::string& /*name*/) override { return Kind::absent; }
  SourcePtr open(const std::string& name) override;
  std::vector<std::string> list(const std::string& /*folder*/) override { return {}; }

  WriteBytes write_;
};

/// For `SaveOptions::sequential`: a mount that may lack renames, links and locks too.
std::unique_ptr<Destination> sequential_destination(const std::string& folder,
                                                    CheckpointNames names,
                                                    DestinationOptions options);

}  // namespace statedict::detail
