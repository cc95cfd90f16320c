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

class TensorReader {
 public:
  /// `folder` has the external data, and may be null.
  TensorReader(ProtoFile& file, const Folder* folder, OpenContext& context)
      : file_(file), folder_(folder), context_(context) {}

  /// A tensor of text gives a list.
  NamedValue dense(ByteRange message);
  NamedValue sparse(ByteRange message);

 private:
  struct Proto;

  Proto parse(ByteRange message);
  LazyTensor tensor_of(const Proto& proto);
  StoragePtr external_data(const Proto& proto, std::uint64_t bytes);

  ProtoFile& file_;
  const Folder* folder_;
  OpenContext& context_;
  std::map<std::string, SourcePtr> external_files_;
};

}  // namespace statedict::detail::onnx
