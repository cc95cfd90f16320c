// Saves to what can only be written in order. Each file is put together in a spool first.
#pragma once

#include <functional>

#include "io/destination.hpp"

namespace statedict::detail {

/// Takes the next bytes, or throws.
using WriteBytes = std::function<void(std::span<const std::byte> bytes)>;

/// One file, whatever its name. It has nothing to list.
class StreamOutput final : public Output {
 public:
  explicit StreamOutput(WriteBytes write) : write_(std::move(write)) {}

  std::shared_ptr<StoreView> store() override;
  std::unique_ptr<Destination> destination(const std::string& folder, CheckpointNames names,
                                           DestinationOptions options) override;
  [[nodiscard]] std::string location(const std::string& name) const override { return name; }

 private:
  WriteBytes write_;
};

/// Ends the name under which a sequential save writes a file.
inline constexpr std::string_view kPartialEnd = ".partial";

/// For `SaveOptions::sequential`: a mount that may lack renames, links and locks too.
std::unique_ptr<Destination> sequential_destination(const std::string& folder,
                                                    CheckpointNames names,
                                                    DestinationOptions options);

}  // namespace statedict::detail
