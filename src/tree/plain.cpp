#include "tree/plain.hpp"

#include <algorithm>
#include <array>

namespace statedict::detail {
namespace {

// Shared references could otherwise make a key or a module's entry exponentially large.
constexpr int kMostParts = 64;

bool is_plain_key(const Value& value, int& parts_left) {
  if (--parts_left < 0) return false;
  if (const auto* tuple = value.get<Sequence>()) {
    return tuple->type == Sequence::Type::tuple &&
           std::ranges::all_of(tuple->items,
                               [&](const Value* item) { return is_plain_key(*item, parts_left); });
  }
  if (const auto* global = value.get<Global>()) return is_torch_constant(global->name);
  return is_number(value) || value.is<String>() || value.is<None>() || as_complex(value) ||
         (value.is<Bytes>() && value.python_type == PythonType::plain);
}

}  // namespace

std::optional<std::complex<double>> as_complex(const Value& value) {
  const auto* object = value.get<Object>();
  if (object == nullptr || object->class_name != kComplexClass || object->arguments.size() != 2 ||
      object->state != nullptr || !object->keywords.empty() || !object->elements.empty() ||
      !object->items.empty() || !std::ranges::all_of(object->arguments, &Value::is<double>)) {
    return std::nullopt;
  }
  return std::complex(*object->arguments[0]->get<double>(), *object->arguments[1]->get<double>());
}

bool is_torch_constant(std::string_view name) {
  constexpr std::string_view kModule = "torch.";
  constexpr auto kOthers = std::to_array<std::string_view>({"qint8",
                                                            "quint8",
                                                            "qint32",
                                                            "quint4x2",
                                                            "quint2x4",
                                                            "per_tensor_affine",
                                                            "per_tensor_symmetric",
                                                            "per_channel_affine",
                                                            "per_channel_symmetric",
                                                            "per_channel_affine_float_qparams",
                                                            "Tensor",
                                                            "DoubleTensor",
                                                            "FloatTensor",
                                                            "HalfTensor",
                                                            "BFloat16Tensor",
                                                            "LongTensor",
                                                            "IntTensor",
                                                            "ShortTensor",
                                                            "CharTensor",
                                                            "ByteTensor",
                                                            "BoolTensor"});
  if (!name.starts_with(kModule)) return false;
  name.remove_prefix(kModule.size());
  if (const std::optional<DType> dtype = parse_dtype(name)) return name == to_string(*dtype);
  // int1 to int7, and their unsigned forms.
  const std::string_view integer = name.substr(name.starts_with('u') ? 1 : 0);
  return (integer.size() == 4 && integer >= "int1" && integer <= "int7") ||
         std::ranges::find(kOthers, name) != kOthers.end();
}

bool is_plain_key(const Value& value) {
  int parts_left = kMostParts;
  return is_plain_key(value, parts_left);
}

bool is_plain_metadata(const Value& value) {
  const auto is_module = [](const Dict::Item& module) {
    const auto* facts = module.second->get<Dict>();
    int parts_left = kMostParts;
    const auto is_fact = [&](const Dict::Item& fact) {
      return is_plain_key(*fact.first, parts_left) && is_plain_key(*fact.second, parts_left);
    };
    return module.first->is<String>() && facts != nullptr && facts->metadata == nullptr &&
           std::ranges::all_of(facts->items, is_fact);
  };
  const auto* modules = value.get<Dict>();
  return modules != nullptr && modules->metadata == nullptr &&
         std::ranges::all_of(modules->items, is_module);
}

}  // namespace statedict::detail
