// ONNX's TensorProto and SparseTensorProto as tensors. Field numbers are those of onnx.proto.
#pragma once

#include <map>

#include "formats/detect.hpp"
#include "formats/onnx/message.hpp"

namespace statedict::detail::onnx {

struct NamedValue {
  std::string name;
  const Value* value;
};

/// The files beside a model that hold its tensors.
struct ExternalData {
  std::map<std::string, SourcePtr> files;
  /// Each place at which the model names one of them.
  std::vector<std::pair<std::string, ByteRange>> mentions;
  bool has_checksums = false;
};

class TensorReader {
 public:
  /// `folder` has the external data, and may be null.
  TensorReader(ProtoFile& file, const Folder* folder, OpenContext& context)
      : file_(file), folder_(folder), context_(context) {}

  /// A tensor of text gives a list.
  NamedValue dense(ByteRange message);
  NamedValue sparse(ByteRange message);

  [[nodiscard]] const ExternalData& external() const { return external_; }

 private:
  struct Proto;

  Proto parse(ByteRange message);
  LazyTensor tensor_of(const Proto& proto);
  StoragePtr external_data(const Proto& proto, std::uint64_t bytes);

  ProtoFile& file_;
  const Folder* folder_;
  OpenContext& context_;
  ExternalData external_;
};

}  // namespace statedict::detail::onnx
