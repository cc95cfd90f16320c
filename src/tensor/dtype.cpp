#include "tensor/dtype.hpp"

#include <array>
#include <ostream>

#include "base/fail.hpp"

namespace statedict {
namespace {

using detail::Category;

struct Description {
  std::string_view name;
  std::size_t size;
  Category category;
  std::string_view alias = {};
};

// In the order of the enumeration.
constexpr std::array<Description, detail::kDTypeCount> kDTypes = {{
    {"bool", 1, Category::boolean},
    {"uint8", 1, Category::integer},
    {"int8", 1, Category::integer},
    {"uint16", 2, Category::integer},
    {"int16", 2, Category::integer, "short"},
    {"uint32", 4, Category::integer},
    {"int32", 4, Category::integer, "int"},
    {"uint64", 8, Category::integer},
    {"int64", 8, Category::integer, "long"},
    {"float16", 2, Category::floating, "half"},
    {"bfloat16", 2, Category::floating},
    {"float32", 4, Category::floating, "float"},
    {"float64", 8, Category::floating, "double"},
    {"complex32", 4, Category::complex, "chalf"},
    {"complex64", 8, Category::complex, "cfloat"},
    {"complex128", 16, Category::complex, "cdouble"},
    {"float8_e4m3fn", 1, Category::floating},
    {"float8_e4m3fnuz", 1, Category::floating},
    {"float8_e5m2", 1, Category::floating},
    {"float8_e5m2fnuz", 1, Category::floating},
    {"float8_e8m0fnu", 1, Category::floating},
    {"float4_e2m1fn_x2", 1, Category::opaque},
    {"bits8", 1, Category::opaque},
    {"bits16", 2, Category::opaque},
    {"bits1x8", 1, Category::opaque},
    {"bits2x4", 1, Category::opaque},
    {"bits4x2", 1, Category::opaque},
}};

const Description& description(DType dtype) {
  const auto index = static_cast<std::size_t>(dtype);
  if (index >= kDTypes.size()) detail::fail(ErrorKind::invalid_argument, "{} is no dtype", index);
  return kDTypes[index];
}

bool is_signed(DType dtype) { return description(dtype).name.starts_with("int"); }

}  // namespace

std::string_view to_string(DType dtype) { return description(dtype).name; }

std::optional<DType> parse_dtype(std::string_view name) {
  if (name.empty()) return std::nullopt;
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    if (kDTypes[i].name == name || kDTypes[i].alias == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

std::size_t element_size(DType dtype) { return description(dtype).size; }

std::ostream& operator<<(std::ostream& out, DType dtype) { return out << to_string(dtype); }

namespace detail {

Category category(DType dtype) { return description(dtype).category; }

std::optional<DType> parse_torch_dtype(std::string_view name) {
  constexpr std::string_view kModule = "torch.";
  return name.starts_with(kModule) ? parse_dtype(name.substr(kModule.size())) : std::nullopt;
}

DType component_type(DType dtype) {
  switch (dtype) {
    case DType::complex32:
      return DType::float16;
    case DType::complex64:
      return DType::float32;
    case DType::complex128:
      return DType::float64;
    default:
      return dtype;
  }
}

bool is_convertible(DType from, DType to) {
  if (from == to) return true;
  if (category(from) == Category::opaque || category(to) == Category::opaque) return false;
  return !is_complex(from) || is_complex(to);
}

bool needs_range_check(DType from, DType to) {
  if (from == to || from == DType::bool_ || !is_integral(to)) return false;
  if (!is_integral(from) || to == DType::bool_) return true;
  return element_size(to) <= element_size(from) || (is_signed(from) && !is_signed(to));
}

bool may_overflow(DType from, DType to) {
  from = component_type(from);
  to = component_type(to);
  if (from == to || !is_floating(to) || to == DType::float64 || from == DType::bool_) return false;
  if (to == DType::float32) return from == DType::float64;
  if (to == DType::bfloat16) return from == DType::float64 || from == DType::float32;
  return to != DType::float16 || element_size(from) > 1 || from == DType::float8_e8m0fnu;
}

}  // namespace detail
}  // namespace statedict
