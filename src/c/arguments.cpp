#include "c/arguments.hpp"

#include <algorithm>
#include <cstring>

#include "base/arithmetic.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "ops/block_types.hpp"
#include "statedict/recipe.hpp"

namespace statedict::detail {
namespace {

// A program that was compiled against an older release passes a shorter struct, and one that was
// compiled against a newer release may ask for what this one cannot do.
statedict_options completed(const statedict_options* given) {
  statedict_options options = STATEDICT_OPTIONS_INIT;
  if (given == nullptr) return options;
  constexpr std::size_t kFirstSize = offsetof(statedict_options, no_overwrite) + sizeof(int);
  if (given->size < kFirstSize)
    fail(ErrorKind::invalid_argument, "the options must start as STATEDICT_OPTIONS_INIT");
  if (given->size > sizeof options)
    fail(ErrorKind::invalid_argument,
         "the options are those of a newer statedict than this library");
  std::memcpy(&options, given, given->size);
  return options;
}

Strings strings_from(const char* const* list) {
  Strings strings;
  for (; list != nullptr && *list != nullptr; ++list) strings.emplace_back(*list);
  return strings;
}

DType dtype_from(const char* name, std::string_view owner) {
  const std::optional<DType> dtype = name != nullptr ? parse_dtype(name) : std::nullopt;
  if (dtype) return *dtype;
  fail(ErrorKind::invalid_argument, "{}: '{}' is no dtype, such as float32", printable(owner),
       printable(name != nullptr ? name : ""));
}

template <class Options>
Options selection_from(const statedict_options& given) {
  Options options;
  if (given.key != nullptr) options.top_level_key = given.key;
  options.include = strings_from(given.include);
  options.exclude = strings_from(given.exclude);
  const Strings rules = strings_from(given.remap);
  if (rules.size() % 2 != 0)
    fail(ErrorKind::invalid_argument, "remap has no replacement for {}", printable(rules.back()));
  for (std::size_t i = 0; i < rules.size(); i += 2)
    options.remap.emplace_back(rules[i], rules[i + 1]);
  if (given.recipe != nullptr) {
    const Recipe recipe(given.recipe);
    options.transforms = (given.reversed_recipe != 0 ? recipe.reversed() : recipe).transforms();
  }
  options.verify_checksums = given.no_verify == 0;
  options.threads = given.threads;
  return options;
}

}  // namespace

void expect_given(const void* pointer, std::string_view what) {
  if (pointer == nullptr) fail(ErrorKind::invalid_argument, "{} is null", what);
}

OpenOptions open_options_from(const statedict_options* given) {
  const statedict_options options = completed(given);
  return {.verify_checksums = options.no_verify == 0, .dequantize = options.dequantize != 0};
}

LoadOptions load_options_from(const statedict_options* given) {
  const statedict_options own = completed(given);
  auto options = selection_from<LoadOptions>(own);
  options.allow_partial = own.allow_partial != 0;
  if (own.forbid_unused != 0 || own.allow_unused != 0)
    options.allow_unused = own.forbid_unused == 0;
  return options;
}

SaveOptions save_options_from(const statedict_options* given) {
  const statedict_options own = completed(given);
  auto options = selection_from<SaveOptions>(own);
  if (own.dtype != nullptr) options.precision = dtype_from(own.dtype, "the options");
  options.overwrite = own.no_overwrite == 0;
  return options;
}

CompareOptions compare_options_from(const statedict_options* given) {
  return selection_from<CompareOptions>(completed(given));
}

Buffer buffer_from(const statedict_tensor& tensor) {
  expect_given(tensor.name, "a tensor's name");
  const std::string name = printable(tensor.name);
  if (tensor.rank > 0) expect_given(tensor.shape, "the shape of " + name);
  Buffer buffer{
      tensor.data, dtype_from(tensor.dtype, name), {tensor.shape, tensor.shape + tensor.rank}};
  std::optional<std::uint64_t> bytes = element_size(buffer.dtype);
  for (const std::int64_t extent : buffer.shape) {
    bytes = bytes && extent >= 0 ? checked_multiply<std::uint64_t>(*bytes, extent) : std::nullopt;
  }
  if (!bytes || *bytes > tensor.bytes) {
    fail(ErrorKind::invalid_argument, "{}: {} {} does not fit its {}", name,
         to_string(buffer.dtype), shape_text(buffer.shape), count_text(tensor.bytes, "byte"));
  }
  if (*bytes > 0) expect_given(tensor.data, "the data of " + name);
  const std::size_t alignment =
      std::min<std::size_t>(element_size(buffer.dtype), 8) /
      (buffer.dtype == DType::complex32 || buffer.dtype == DType::complex64 ? 2 : 1);
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % alignment != 0)
    fail(ErrorKind::invalid_argument, "{}: its data is not aligned for {}", name,
         to_string(buffer.dtype));
  return buffer;
}

Bindings bindings_from(const statedict_tensor* tensors, std::size_t count) {
  if (count > 0) expect_given(tensors, "the list of tensors");
  Bindings bindings;
  for (const statedict_tensor& tensor : std::span(tensors, count)) {
    Buffer buffer = buffer_from(tensor);
    bindings.add(tensor.name, std::move(buffer));
  }
  return bindings;
}

void add_tensor(statedict::Dict& dict, const statedict_tensor& tensor) {
  const bool has_blocks = tensor.dtype != nullptr && find_block_type(tensor.dtype) != nullptr;
  const auto size = static_cast<std::int64_t>(tensor.bytes);
  Buffer buffer = buffer_from(
      has_blocks ? statedict_tensor{tensor.name, "uint8", 1, &size, tensor.data, tensor.bytes}
                 : tensor);
  if (!has_blocks) {
    dict.add(std::string(tensor.name), std::move(buffer));
    return;
  }
  expect_given(tensor.shape, "the shape of " + printable(tensor.name));
  const std::shared_ptr<const void> unowned(std::shared_ptr<void>(), tensor.data);
  dict.add(std::string(tensor.name), Blocks{tensor.dtype,
                                            {tensor.shape, tensor.shape + tensor.rank},
                                            TensorView(unowned, DType::uint8, {size})});
}

void add_value(statedict::Dict& dict, const statedict_value& value) {
  expect_given(value.name, "a value's name");
  const std::string name = value.name;
  // C may have put any number there, which C++ may not read as this enum.
  std::underlying_type_t<statedict_kind> kind = 0;
  std::memcpy(&kind, &value.kind, sizeof kind);
  if (kind == STATEDICT_NONE) {
    dict.add(name, std::optional<int>());
  } else if (kind == STATEDICT_BOOLEAN) {
    dict.add(name, value.integer != 0);
  } else if (kind == STATEDICT_INTEGER) {
    dict.add(name, std::int64_t{value.integer});
  } else if (kind == STATEDICT_REAL) {
    dict.add(name, double{value.real});
  } else if (kind == STATEDICT_TEXT) {
    expect_given(value.text, "the text of " + printable(name));
    dict.add(name, std::string(value.text));
  } else {
    fail(ErrorKind::invalid_argument, "{}: a value of this kind cannot be saved", printable(name));
  }
}

}  // namespace statedict::detail
