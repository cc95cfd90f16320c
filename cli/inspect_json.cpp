#include "inspect_json.hpp"

#include "base/fail.hpp"
#include "callables.hpp"
#include "json.hpp"
#include "tensor/blocks.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::cli {
namespace {

using namespace detail;

void write_statistics(Json& json, const Statistics& statistics) {
  const auto write = [&](std::string_view key, double value, std::uint64_t values_needed) {
    statistics.finite >= values_needed ? json.key(key).real(value) : json.key(key).null();
  };
  json.key("stats").begin_object();
  write("min", statistics.min, 1);
  write("max", statistics.max, 1);
  write("mean", static_cast<double>(statistics.mean), 1);
  write("std", statistics.deviation(), 2);
  json.key("nan").integer(statistics.nans).key("inf").integer(statistics.infinities).end();
}

void write_tensor(Json& json, const Inventory& inventory, std::size_t index) {
  const Item& item = inventory.items[index];
  const LazyTensor& tensor = *item.tensor;
  json.begin_object().key("name").text(item.name).key("dtype").text(to_string(tensor.dtype));
  json.key("shape").begin_array();
  for (const std::int64_t extent : tensor.shape) json.integer(extent);
  json.end().key("bytes").integer(stored_bytes(tensor));
  if (const BlockType* const blocks = block_form(tensor).type)
    json.key("quantization").text(blocks->name);
  if (item.tied_to) json.key("tied_to").text(inventory.items[*item.tied_to].name);
  if (tensor.failure) json.key("error").text(tensor.failure->what());
  if (const auto checksum = inventory.checksum(index)) json.key("crc32").text(*checksum);
  if (const Statistics* statistics = inventory.statistics(index)) {
    write_statistics(json, *statistics);
  }
  json.end();
}

std::string_view type_name(const Value& value) {
  if (value.is<None>()) return "none";
  if (value.is<bool>()) return "bool";
  if (value.is<double>()) return "float";
  if (is_number(value)) return "int";
  if (value.is<String>()) return "str";
  if (value.is<Bytes>()) return "bytes";
  if (value.is<Sequence>()) return "list";
  return value.is<detail::Dict>() ? "dict" : "object";
}

// What JSON has no type for is written as Python would print it.
void write_value(Json& json, const Value& value) {
  if (value.is<None>()) {
    json.null();
  } else if (const auto* flag = value.get<bool>()) {
    json.boolean(*flag);
  } else if (const auto* real = value.get<double>()) {
    json.real(*real);
  } else if (is_number(value)) {
    const std::string digits = repr(value);
    digits.starts_with('<') ? json.text(digits) : json.literal(digits);
  } else if (const auto* text = value.get<String>()) {
    json.text(*text);
  } else if (const auto* numbers = value.get<Sequence>()) {
    json.begin_array();
    for (const Value* number : numbers->items) write_value(json, *number);
    json.end();
  } else if (value.is<detail::Dict>()) {
    json.begin_object();
    for (const auto& [key, item] : children(value)) write_value(json.key(key), *item);
    json.end();
  } else {
    json.text(repr(value));
  }
}

void write_totals(Json& json, const Totals& totals) {
  json.key("tensors").integer(totals.tensors).key("elements").integer(totals.elements);
  json.key("bytes").integer(totals.bytes);
}

}  // namespace

std::string inventory_json(const Inventory& inventory) {
  const Tree& tree = inventory.tree();
  Json json;
  // One long string, shape or name can be shared by any number of items.
  const auto check_size = [&] {
    if (json.str().size() / 2 > tree.limits.name_bytes) {
      fail_limit("half the size of the listing", "name_bytes", tree.limits.name_bytes);
    }
  };
  json.begin_object().key("format").text(tree.format).key("tensors").begin_array();
  for (std::size_t i = 0; i < inventory.items.size(); ++i) {
    if (inventory.items[i].tensor) write_tensor(json, inventory, i);
    check_size();
  }
  json.end().key("values").begin_array();
  for (const Item& item : inventory.items) {
    if (item.tensor) continue;
    json.begin_object().key("name").text(item.name).key("type").text(type_name(*item.value));
    write_value(json.key("value"), *item.value);
    json.end();
    check_size();
  }
  json.end().key("metadata").begin_object();
  const Checkpoint metadata = inventory.checkpoint.metadata();
  for (const auto& [key, value] : children(*Internal::subtree(metadata).root))
    write_value(json.key(key), *value);
  write_value(json.end().key("config"), *Internal::subtree(inventory.config).root);
  json.key("files").begin_array();
  for (const std::string& name : inventory.files) json.text(name);
  json.end().key("notes").begin_array();
  for (const std::string& note : inventory.notes) json.text(note);
  json.end().key("foreign_callables").begin_array();
  for (const std::string& name : foreign_callables(tree)) json.text(name);
  write_totals(json.end().key("totals").begin_object(), inventory.totals);
  json.key("dtypes").begin_object();
  for (const auto& [dtype, totals] : inventory.totals_by_dtype) {
    write_totals(json.key(to_string(dtype)).begin_object(), totals);
    json.end();
  }
  for (const auto& [name, totals] : inventory.totals_by_blocks) {
    write_totals(json.key(name).begin_object(), totals);
    json.end();
  }
  return json.end().end().end().str();
}

}  // namespace statedict::cli
