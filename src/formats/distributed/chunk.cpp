#include "formats/distributed/chunk.hpp"

#include <mutex>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

class ChunkStorage final : public Storage {
 public:
  ChunkStorage(SourcePtr item, DType dtype, Shape shape, const OpenContext& context)
      : Storage(static_cast<std::uint64_t>(checked_numel(shape).value_or(0)) * element_size(dtype)),
        item_(std::move(item)),
        shape_(std::move(shape)),
        limits_(context.tree.limits),
        dtype_(dtype),
        verify_checksums_(context.verify_checksums) {}

  void read(std::uint64_t offset, std::span<std::byte> out, ReadContext& reader) const override {
    const std::size_t size = element_size(dtype_);
    reader.read_into(tensor(), static_cast<std::int64_t>(offset / size),
                     static_cast<std::int64_t>(out.size() / size), dtype_, out.data());
  }
  [[nodiscard]] bool is_checked() const override {
    return tensor().pieces[0].storage->is_checked();
  }

 private:
  const LazyTensor& tensor() const {
    const std::lock_guard lock(mutex_);
    try {
      if (!tensor_) tensor_ = open();
    } catch (const Error& error) {
      rethrow_in(item_->name(), error);
    }
    return *tensor_;
  }

  TensorPtr open() const {
    Tree tree;
    tree.limits = limits_;
    OpenContext context{tree, verify_checksums_, item_->size()};
    const Value& root = *read_item(item_, context);
    const auto* node = root.get<TensorValue>();
    if (node != nullptr && node->tensor->failure) throw Error(*node->tensor->failure);
    if (node == nullptr || node->tensor->dtype != dtype_ || node->tensor->shape != shape_) {
      fail(ErrorKind::corrupt,
           "a chunk should be {} {}, and is {}; are the files from different saves?",
           to_string(dtype_), shape_text(shape_), repr(root, 80));
    }
    return node->tensor;
  }

  SourcePtr item_;
  Shape shape_;
  Limits limits_;
  DType dtype_;
  bool verify_checksums_;
  mutable std::mutex mutex_;
  mutable TensorPtr tensor_;
};

}  // namespace

const Value* read_item(const SourcePtr& item, OpenContext& context) {
  const Value* const root = try_read_source(item, context);
  if (root != nullptr) return root;
  fail(ErrorKind::corrupt,
       "no item starts where the metadata puts one; are the files from different saves?");
}

LazyTensor lazy_chunk(SourcePtr item, DType dtype, const Shape& shape, const OpenContext& context) {
  return dense_tensor(std::make_shared<ChunkStorage>(std::move(item), dtype, shape, context), dtype,
                      shape);
}

}  // namespace statedict::detail
