// PyTorch's storage classes, which give a saved storage its dtype.
#pragma once

#include <array>
#include <string_view>

#include "statedict/dtype.hpp"

namespace statedict::detail {

struct StorageType {
  std::string_view name;  ///< Of a class in the module `torch`.
  DType dtype;
  bool quantized = false;  ///< `dtype` is then that of the stored integers.
};

/// A dtype that is not here is saved in a `torch.storage.UntypedStorage`, with
/// `_rebuild_tensor_v3`. The first row for a dtype is the one to write.
inline constexpr auto kStorageTypes = std::to_array<StorageType>({
    {"FloatStorage", DType::float32},
    {"BFloat16Storage", DType::bfloat16},
    {"HalfStorage", DType::float16},
    {"DoubleStorage", DType::float64},
    {"LongStorage", DType::int64},
    {"IntStorage", DType::int32},
    {"ShortStorage", DType::int16},
    {"CharStorage", DType::int8},
    {"ByteStorage", DType::uint8},
    {"BoolStorage", DType::bool_},
    {"ComplexFloatStorage", DType::complex64},
    {"ComplexDoubleStorage", DType::complex128},
    {"UntypedStorage", DType::uint8},
    {"_UntypedStorage", DType::uint8},
    {"QInt8Storage", DType::int8, true},
    {"QUInt8Storage", DType::uint8, true},
    {"QInt32Storage", DType::int32, true},
    {"QUInt4x2Storage", DType::uint8, true},
    {"QUInt2x4Storage", DType::uint8, true},
});

/// `class_name` may also be in a module below `torch`, such as `torch.cuda`. Null if it is unknown.
constexpr const StorageType* find_storage_type(std::string_view class_name) {
  if (!class_name.starts_with("torch.")) return nullptr;
  class_name.remove_prefix(class_name.rfind('.') + 1);
  for (const StorageType& type : kStorageTypes) {
    if (type.name == class_name) return &type;
  }
  return nullptr;
}

}  // namespace statedict::detail
