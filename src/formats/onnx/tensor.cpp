#include "formats/onnx/tensor.hpp"

#include <array>
#include <cstring>
#include <protozero/pbf_reader.hpp>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/numpy/array.hpp"
#include "io/sources.hpp"
#include "ops/codes.hpp"
#include "ops/densify.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"

namespace statedict::detail::onnx {
namespace {

enum TensorField : std::uint32_t {
  kDims = 1,
  kDataType = 2,
  kSegment = 3,
  kFloatData = 4,
  kInt32Data = 5,
  kStringData = 6,
  kInt64Data = 7,
  kTensorName = 8,
  kRawData = 9,
  kDoubleData = 10,
  kUint64Data = 11,
  kExternalData = 13,
  kDataLocation = 14,
};

constexpr std::uint64_t kByteType = 2;
constexpr std::uint64_t kTextType = 8;

struct ElementType {
  DType dtype;
  TensorField field = kInt32Data;  // Which has its values if they are not raw.
  int bits = 0;                    // If they are packed, the first in the lowest bits.
  int mantissa = 1;                // Of a packed float.
};

// By their numbers in TensorProto.DataType.
constexpr auto kElementTypes = std::to_array<std::optional<ElementType>>({
    {},
    {{DType::float32, kFloatData}},
    {{DType::uint8}},
    {{DType::int8}},
    {{DType::uint16}},
    {{DType::int16}},
    {{DType::int32}},
    {{DType::int64, kInt64Data}},
    {},
    {{DType::bool_}},
    {{DType::float16}},
    {{DType::float64, kDoubleData}},
    {{DType::uint32, kUint64Data}},
    {{DType::uint64, kUint64Data}},
    {{DType::complex64, kFloatData}},
    {{DType::complex128, kDoubleData}},
    {{DType::bfloat16}},
    {{DType::float8_e4m3fn}},
    {{DType::float8_e4m3fnuz}},
    {{DType::float8_e5m2}},
    {{DType::float8_e5m2fnuz}},
    {{DType::uint8, kInt32Data, 4}},
    {{DType::int8, kInt32Data, 4}},
    {{DType::float32, kInt32Data, 4}},
    {{DType::float8_e8m0fnu}},
    {{DType::uint8, kInt32Data, 2}},
    {{DType::int8, kInt32Data, 2}},
    {{DType::float32, kInt32Data, 6, 3}},
    {{DType::float32, kInt32Data, 6, 2}},
});

// Gives `take` the bits of each value of a repeated field, packed or not.
template <class Take>
void for_each_value(std::span<const std::uint8_t> bytes, TensorField field, const Take& take) {
  using protozero::pbf_wire_type;
  const pbf_wire_type single = field == kFloatData    ? pbf_wire_type::fixed32
                               : field == kDoubleData ? pbf_wire_type::fixed64
                                                      : pbf_wire_type::varint;
  protozero::pbf_reader message(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  while (message.next(field)) {
    if (message.wire_type() == single) {
      take(field == kFloatData    ? message.get_fixed32()
           : field == kDoubleData ? message.get_fixed64()
                                  : message.get_uint64());
    } else if (message.wire_type() != pbf_wire_type::length_delimited) {
      message.skip();
    } else if (field == kFloatData) {
      for (const std::uint64_t bits : message.get_packed_fixed32()) take(bits);
    } else if (field == kDoubleData) {
      for (const std::uint64_t bits : message.get_packed_fixed64()) take(bits);
    } else {
      for (const std::uint64_t bits : message.get_packed_uint64()) take(bits);
    }
  }
}

// Values of varying length can only be decoded from the start. Small floats are their bit patterns.
LazyTensor decoded(LazyTensor message, TensorField field, DType dtype, Dims shape) {
  const auto kernel = [field, dtype](KernelInputs& in, std::int64_t, std::int64_t count,
                                     void* out) {
    const std::size_t size = element_size(component_type(dtype));
    const std::uint64_t wanted = count * element_size(dtype) / size;
    std::uint64_t found = 0;
    try {
      for_each_value(in.read_all<std::uint8_t>(0), field, [&](std::uint64_t bits) {
        if (found < wanted) std::memcpy(static_cast<std::byte*>(out) + found * size, &bits, size);
        ++found;
      });
    } catch (const protozero::exception&) {
      fail(ErrorKind::corrupt, "its values are damaged");
    }
    if (found != wanted)
      fail(ErrorKind::corrupt, "it has {} values, and its shape needs {}", found, wanted);
  };
  return derived_tensor(
      dtype, std::move(shape),
      {{}, {std::make_shared<LazyTensor>(std::move(message))}, kernel, kWhole, true});
}

LazyTensor unpacked(const LazyTensor& bytes, const ElementType& type, const Dims& shape) {
  LazyTensor codes = reshape(unpack_codes(bytes, type.bits, numel(shape)), shape);
  if (type.dtype == DType::uint8) return codes;
  if (type.dtype == DType::float32)
    return look_up(codes, small_float_table(type.bits, type.mantissa));
  std::vector<float> values(1 << type.bits);
  for (int code = 0; code < std::ssize(values); ++code) {
    values[code] =
        static_cast<float>(code < std::ssize(values) / 2 ? code : code - (1 << type.bits));
  }
  return cast(look_up(codes, float_tensor(values)), DType::int8);
}

}  // namespace

struct TensorReader::Proto {
  ByteRange message;
  std::string name = {};
  Shape shape = {};
  std::uint64_t type = 0;
  std::optional<ByteRange> raw = {};
  ProtoField first_typed = {};
  std::vector<ProtoField> strings = {};
  bool is_external = false;
  bool is_segment = false;
  std::map<std::string, std::string> external = {};
};

TensorReader::Proto TensorReader::parse(ByteRange message) {
  Proto proto{message};
  file_.for_each_field(message, [&](const ProtoField& field) {
    if (field.number == kDims) file_.append_integers(field, proto.shape);
    if (field.number == kDataType) proto.type = field.value;
    if (field.number == kSegment) proto.is_segment = true;
    if (field.number == kTensorName) proto.name = file_.text(field);
    if (field.number == kRawData) proto.raw = field.content;
    if (field.number == kStringData) proto.strings.push_back(field);
    if (field.number == kDataLocation) proto.is_external = field.value == 1;
    if (field.number == kExternalData) {
      ByteRange place;
      const auto [key, value] = file_.key_and_value(field, &place);
      if (key == "location") external_.mentions.emplace_back(value, place);
      external_.has_checksums |= key == "checksum" && !value.empty();
      proto.external.emplace(key, value);
    }
    if ((field.number == kFloatData || field.number == kDoubleData) &&
        proto.first_typed.number == 0) {
      proto.first_typed = field;
    }
  });
  return proto;
}

StoragePtr TensorReader::external_data(const Proto& proto, std::uint64_t bytes) {
  const auto number = [&](const std::string& key, std::uint64_t absent) {
    const auto found = proto.external.find(key);
    const auto parsed = found != proto.external.end() ? parse_index(found->second) : absent;
    if (!parsed) fail(ErrorKind::corrupt, "the {} of its external data is no number", key);
    return *parsed;
  };
  const std::string name = proto.external.contains("location") ? proto.external.at("location") : "";
  if (!is_within_folder(name)) {
    fail(ErrorKind::corrupt,
         "its values are said to lie in '{}', which is outside the model's folder",
         printable(name));
  }
  SourcePtr& file = external_.files[name];
  if (!file && (folder_ == nullptr || !folder_->has(name))) {
    fail(ErrorKind::io, "its values lie in {}, which is not beside the model", printable(name));
  }
  try {
    if (!file) file = context_.open_file(*folder_, name);
    const std::uint64_t length = number("length", bytes);
    check_range(*file, number("offset", 0), length);
    return std::make_shared<SourceStorage>(file, number("offset", 0), length);
  } catch (const Error& error) {
    rethrow_in(printable(name), error);
  }
}

LazyTensor TensorReader::tensor_of(const Proto& proto) {
  const auto type = proto.type < kElementTypes.size() ? kElementTypes[proto.type] : std::nullopt;
  const auto storage_of = [&](ByteRange range) {
    return std::make_shared<SourceStorage>(file_.source(), range.offset, range.size);
  };
  try {
    if (!type) fail(ErrorKind::unsupported, "its ONNX type {} is not known", proto.type);
    if (proto.is_segment) fail(ErrorKind::unsupported, "it is only a segment of a tensor");
    const std::int64_t count = checked_numel(proto.shape).value_or(-1);
    if (count <= 0 || proto.shape.size() > kMaxRank)
      return dense_tensor(nullptr, type->dtype, proto.shape);
    if (type->bits == 6 && !proto.raw && !proto.is_external) {  // Each code is then a number.
      Proto as_bytes = proto;
      as_bytes.type = kByteType;
      return look_up(tensor_of(as_bytes), small_float_table(type->bits, type->mantissa));
    }
    const DType dtype = type->bits > 0 ? DType::uint8 : type->dtype;
    const Dims shape = type->bits > 0 ? Shape{(count * type->bits + 7) / 8} : proto.shape;
    const std::uint64_t bytes = numel(shape) * element_size(dtype);

    StoragePtr storage = proto.is_external ? external_data(proto, bytes)
                         : proto.raw       ? storage_of(*proto.raw)
                                           : nullptr;
    // Packed floats lie as raw ones do.
    if (!storage && proto.first_typed.number == type->field &&
        proto.first_typed.content.size == bytes) {
      storage = storage_of(proto.first_typed.content);
    }
    if (storage ? storage->size() != bytes : std::cmp_greater(numel(shape), proto.message.size)) {
      fail(ErrorKind::corrupt, "its data does not suit its shape {}", shape_text(proto.shape));
    }
    const LazyTensor stored =
        storage ? dense_tensor(storage, dtype, shape)
                : decoded(dense_tensor(storage_of(proto.message), DType::uint8,
                                       {static_cast<std::int64_t>(proto.message.size)}),
                          type->field, dtype, shape);
    return type->bits > 0 ? unpacked(stored, *type, proto.shape) : stored;
  } catch (const Error& error) {
    return unreadable_tensor(type ? type->dtype : DType::bits8, proto.shape, error.kind(),
                             error.what());
  }
}

NamedValue TensorReader::dense(ByteRange message) {
  Tree& tree = context_.tree;
  Proto proto = parse(message);
  if (proto.type != kTextType) return {proto.name, tree.add(tensor_of(proto))};
  if (checked_numel(proto.shape) != std::ssize(proto.strings) || proto.shape.size() > kMaxRank) {
    fail(ErrorKind::corrupt, "the text of {} does not suit its shape", printable(proto.name));
  }
  const auto text = [&](std::int64_t index) {
    return Value{String(file_.text(proto.strings[index]))};
  };
  return {proto.name,
          tree.add(nested_lists(proto.shape, numpy_strides(proto.shape, false), tree, text))};
}

NamedValue TensorReader::sparse(ByteRange message) {
  enum SparseField : std::uint32_t { kValues = 1, kIndices = 2, kShape = 3 };
  Proto values{};
  Proto indices{};
  Shape shape;
  file_.for_each_field(message, [&](const ProtoField& field) {
    if (field.number == kValues) values = parse(field.content);
    if (field.number == kIndices) indices = parse(field.content);
    if (field.number == kShape) file_.append_integers(field, shape);
  });
  const auto stored = std::make_shared<LazyTensor>(tensor_of(values));
  try {
    // Each value has its coordinates, or one index into the flattened tensor.
    const bool is_flat = indices.shape.size() == 1;
    const LazyTensor places = is_flat ? reshape(tensor_of(indices), {1, indices.shape[0]})
                                      : transpose(tensor_of(indices), 0, 1);
    const Shape whole = is_flat ? Shape{checked_numel(shape).value_or(-1)} : shape;
    return {values.name,
            context_.tree.add(
                reshape(densify({whole, stored, std::make_shared<LazyTensor>(places)}), shape))};
  } catch (const Error& error) {
    const ErrorKind kind = error.kind() == ErrorKind::mismatch ? ErrorKind::corrupt : error.kind();
    return {values.name,
            context_.tree.add(unreadable_tensor(stored->dtype, shape, kind, error.what()))};
  }
}

}  // namespace statedict::detail::onnx
