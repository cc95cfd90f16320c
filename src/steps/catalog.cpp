#include "steps/catalog.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "items/pattern.hpp"
#include "tensor/dtype.hpp"
#include "tree/names.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

// A list, or the value itself as a list of one.
std::vector<const Value*> elements_of(const Value& value) {
  return value.is<Sequence>() ? value.get<Sequence>()->items : std::vector{&value};
}

std::optional<DType> dtype_in(const Value& value) {
  const std::optional<std::string_view> name = text_or_bytes(value);
  if (!name) return std::nullopt;
  return name->find('.') == std::string::npos ? parse_dtype(*name) : parse_torch_dtype(*name);
}

// What the value should be, or null if it is that.
const char* misfit(const Value& value, Parameter::Type type) {
  const auto all = [&](auto test) { return std::ranges::all_of(elements_of(value), test); };
  // A path need not be UTF-8, so Python gives its bytes.
  const auto is_text = [](const Value* one) { return text_or_bytes(*one).has_value(); };
  const auto is_integer = [](const Value* one) { return one->is<std::int64_t>(); };
  const auto is_scalar = [](const Value* one) { return one->is<String>() || is_number(*one); };
  using enum Parameter::Type;
  switch (type) {
    case pattern:
    case text:
    case path:
      return is_text(&value) ? nullptr : "text";
    case patterns:
    case texts:
      return all(is_text) ? nullptr : "a list of texts";
    case integer:
      return is_integer(&value) ? nullptr : "a whole number";
    case integers:
      return all(is_integer) ? nullptr : "a list of whole numbers";
    case number:
      return is_integer(&value) || value.is<double>() ? nullptr : "a number";
    case flag:
      return value.is<bool>() ? nullptr : "true or false";
    case dtype:
      return dtype_in(value) ? nullptr : "a dtype, such as bfloat16";
    case metadata:
      break;
  }
  return value.is<None>() || all(is_scalar) ? nullptr : "text, a number, a bool or a list of those";
}

void expect_suitable(const Value& value, const Parameter& parameter) {
  if (value.is<None>() && parameter.fallback == "null") return;
  if (const char* const wanted = misfit(value, parameter.type))
    fail(ErrorKind::invalid_argument, "{} must be {}, not {}", parameter.name, wanted,
         repr(value, 60));
  if (parameter.type != Parameter::Type::pattern && parameter.type != Parameter::Type::patterns)
    return;
  for (const Value* const one : elements_of(value)) const Pattern checked(key_text(*one));
}

}  // namespace

Arguments::Arguments(const StepRow& row, const Dict& given, std::shared_ptr<const Tree> tree,
                     Opener open)
    : open_(std::move(open)) {
  tree_->keep_alive(std::move(tree));
  std::vector<std::string_view> known;
  known.reserve(row.parameters.size());
  for (const Parameter& parameter : row.parameters) known.push_back(parameter.name);
  for (const auto& [key, value] : given.items) {
    const String& name = *key->get<String>();
    if (std::ranges::count(known, name) == 0) fail_unknown("parameter", name, known);
  }
  Value* const values = tree_->add(Dict{given.items});
  values_ = values;
  for (const Parameter& parameter : row.parameters) {
    if (const Value* const own = find_item(values, parameter.name)) {
      expect_suitable(*own, parameter);
    } else if (parameter.fallback.empty()) {
      fail(ErrorKind::invalid_argument, "the parameter {} is missing", parameter.name);
    } else {
      values->get<Dict>()->items.emplace_back(tree_->add(std::string(parameter.name)),
                                              parse_json_tree(parameter.fallback, *tree_));
    }
  }
}

const Value& Arguments::value(std::string_view name) const { return *find_item(values_, name); }

std::string Arguments::text(std::string_view name) const { return key_text(value(name)); }

Strings Arguments::texts(std::string_view name) const {
  Strings all;
  for (const Value* const one : elements_of(value(name))) all.push_back(key_text(*one));
  return all;
}

std::int64_t Arguments::integer(std::string_view name) const {
  return *value(name).get<std::int64_t>();
}

Shape Arguments::integers(std::string_view name) const {
  Shape all;
  for (const Value* const one : elements_of(value(name))) all.push_back(*one->get<std::int64_t>());
  return all;
}

double Arguments::number(std::string_view name) const {
  const auto* real = value(name).get<double>();
  return real != nullptr ? *real : static_cast<double>(integer(name));
}

bool Arguments::flag(std::string_view name) const { return *value(name).get<bool>(); }

DType Arguments::dtype(std::string_view name) const {
  return dtype_in(value(name)).value_or(DType::float32);
}

const std::vector<StepRow>& catalog() {
  static const std::vector<StepRow> rows = [] {
    std::vector<StepRow> all;
    for (const auto steps : {naming_steps, layout_steps, joining_steps, value_steps, casting_steps,
                             quantizing_steps, folding_steps, adapter_steps, metadata_steps}) {
      std::ranges::move(steps(), std::back_inserter(all));
    }
    return all;
  }();
  return rows;
}

const StepRow& step_named(std::string_view name) {
  std::vector<std::string_view> known;
  for (const StepRow& row : catalog()) {
    if (row.name == name) return row;
    known.push_back(row.name);
  }
  fail_unknown("step", name, known);
}

void fail_unknown(std::string_view kind, std::string_view name,
                  std::span<const std::string_view> known) {
  const std::optional<std::string_view> nearest = nearest_name(name, known);
  const std::vector<std::string> all(known.begin(), known.end());
  fail(ErrorKind::invalid_argument, "unknown {} '{}'; {}", kind, printable(name),
       nearest       ? fmt::format("did you mean '{}'?", *nearest)
       : all.empty() ? "there are none"
                     : "use one of " + list_text(all, all.size()));
}

}  // namespace statedict::detail
