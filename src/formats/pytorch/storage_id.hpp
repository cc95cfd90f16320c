// The persistent ids by which a PyTorch pickle refers to its storages.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "formats/pytorch/storage_types.hpp"
#include "tree/value.hpp"

namespace statedict::detail {

/// Its text lies in the tree, or in the pickle.
struct StorageId {
  std::string_view key;
  std::string_view class_name;
  const StorageType* type = nullptr;  ///< Null for a class that we do not know.
  std::uint64_t size = 0;             ///< Of the stored storage. All three count elements.
  std::uint64_t view_offset = 0;      ///< Before PyTorch 0.4, a storage could be part of another.
  std::uint64_t view_size = 0;
  StoragePtr storage = {};  ///< Set if the key is not needed to find it.
};

/// The id of a whole storage, unless its text is longer than any real one's.
std::optional<StorageId> storage_id(std::string_view key, std::string_view class_name,
                                    std::uint64_t size);

/// Reads ("storage", class, key, device, size[, view]), or the text that protocol 0 makes of it.
/// The sizes are safe to multiply by the size of an element.
std::optional<StorageId> parse_storage_id(const Value& id);

}  // namespace statedict::detail
