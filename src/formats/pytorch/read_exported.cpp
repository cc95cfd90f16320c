// The weights of `torch.export.save`, in each of the layouts that it has had:
//
//   until PyTorch 2.7   serialized_state_dict.pt, which is a file of torch.save's
//   2.8                 data/weights/MODEL.pt, likewise
//   from 2.9            data/weights/MODEL_weights_config.json, and a record for each storage
#include <algorithm>
#include <array>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/pytorch/tensors.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kOldProgram = "serialized_exported_program.json";

// The numbers of torch/_export/serde/schema.py.
constexpr auto kExportedDTypes = std::to_array<std::pair<std::int64_t, DType>>({
    {1, DType::uint8},
    {2, DType::int8},
    {3, DType::int16},
    {4, DType::int32},
    {5, DType::int64},
    {6, DType::float16},
    {7, DType::float32},
    {8, DType::float64},
    {9, DType::complex32},
    {10, DType::complex64},
    {11, DType::complex128},
    {12, DType::bool_},
    {13, DType::bfloat16},
    {28, DType::uint16},
    {29, DType::float8_e4m3fn},
    {30, DType::float8_e5m2},
    {31, DType::float8_e4m3fnuz},
    {32, DType::float8_e5m2fnuz},
    {33, DType::float8_e8m0fnu},
    {34, DType::uint32},
    {35, DType::uint64},
});
constexpr std::int64_t kStridedLayout = 7;

template <class T>
const T& member_of(const Value* object, std::string_view key) {
  const Value* const found = find_item(object, key);
  if (found == nullptr || !found->is<T>())
    fail(ErrorKind::corrupt, "its description lacks {}", key);
  return *found->get<T>();
}

Dims extents_of(const Value* meta, std::string_view key) {
  Dims extents;
  for (const Value* extent : member_of<Sequence>(meta, key).items) {
    extents.push_back(member_of<std::int64_t>(extent, "as_int"));
  }
  return extents;
}

class ExportedArchive {
 public:
  ExportedArchive(const ZipArchive& zip, std::string folder, OpenContext& context)
      : zip_(zip), folder_(std::move(folder)), context_(context), tree_(context.tree) {}

  const Value* read() {
    if (find(kOldProgram) != nullptr) {
      // The first releases called these files JSON, though they never were.
      const auto saved = [&](const std::string& stem) {
        return read_saved(stem + (find(stem + ".json") != nullptr ? ".json" : ".pt"));
      };
      return program(saved("serialized_state_dict"), saved("serialized_constants"));
    }
    Dict models;
    bool is_compiled = false;
    for (const ZipRecord& record : zip_.records()) {
      if (!record.name.starts_with(folder_)) continue;
      const std::string_view name = record.name.substr(folder_.size());
      is_compiled = is_compiled || name.starts_with("data/aotinductor/");
      if (folder_name(name) != "models" || !name.ends_with(".json")) continue;
      const std::string model(without_extension(file_name(name)));
      models.items.emplace_back(
          tree_.add(model), program(read_table("weights", model), read_table("constants", model)));
    }
    if (models.items.empty() && is_compiled) return read_compiled();
    if (models.items.empty())
      fail(ErrorKind::corrupt, "it is an archive of torch.export without a program");
    return models.items.size() == 1 ? models.items[0].second : tree_.add(std::move(models));
  }

 private:
  [[nodiscard]] const ZipRecord* find(std::string_view name) const {
    return zip_.find(folder_ + std::string(name));
  }

  // Constants are a module's other tensors, and its `state_dict()` leaves them out.
  const Value* program(const Value* weights, const Value* constants) {
    if (weights == nullptr || !weights->is<Dict>())
      fail(ErrorKind::corrupt, "its exported program has no weights");
    Dict dict = *weights->get<Dict>();
    if (constants != nullptr && constants->is<Dict>()) dict.unlisted = constants;
    tree_.may_hide_tensors = true;
    return tree_.add(std::move(dict));
  }

  // AOTInductor keeps weights outside its compiled code only when asked to.
  const Value* read_compiled() {
    Dict models;
    for (const ZipRecord& record : zip_.records()) {
      if (!record.name.starts_with(folder_ + "data/aotinductor/") ||
          file_name(record.name) != "weights_config.json")
        continue;
      Dict weights;
      for (const auto& [name, place] : children(*read_json(record))) {
        const auto* fields = place->get<Sequence>();
        const auto* file =
            fields != nullptr && !fields->items.empty() ? fields->items[0]->get<String>() : nullptr;
        if (file == nullptr)
          fail(ErrorKind::corrupt, "its description of {} is damaged", printable(name));
        weights.items.emplace_back(tree_.add(name),
                                   compiled_weight("data/weights/" + std::string(*file), *fields));
      }
      if (weights.items.empty()) continue;
      models.items.emplace_back(tree_.add(std::string(file_name(folder_name(record.name)))),
                                tree_.add(std::move(weights)));
    }
    if (models.items.empty()) {
      fail(
          ErrorKind::unsupported,
          "it is a package that AOTInductor compiled, and has no weights outside its machine code; "
          "open the file that torch.export.save wrote");
    }
    return models.items.size() == 1 ? models.items[0].second : tree_.add(std::move(models));
  }

  // (file, shape, strides, offset), of which the file has a whole tensor.
  const Value* compiled_weight(const std::string& file, const Sequence& fields) {
    const Value& whole = *read_required(file);
    const TensorPtr stored = stored_tensor(whole);
    const bool is_sound = stored && fields.items.size() == 4;
    const auto shape = is_sound ? as_shape(*fields.items[1]) : std::nullopt;
    const auto strides = is_sound ? as_shape(*fields.items[2]) : std::nullopt;
    const auto offset = is_sound ? as_count(*fields.items[3]) : std::nullopt;
    if (!shape || !strides || !offset)
      fail(ErrorKind::corrupt, "its description of {} is damaged", printable(file));
    if (stored->pieces.empty()) return &whole;
    return tree_.add(strided_tensor(stored->pieces[0].storage, stored->dtype, *shape, *strides,
                                    *offset * element_size(stored->dtype),
                                    stored->pieces[0].encoding));
  }

  // Null if the archive has none.
  const Value* read_saved(const std::string& name) {
    const ZipRecord* const record = find(name);
    if (record == nullptr || record->size == 0) return nullptr;
    const Value*& root = saved_[record];
    try {
      const OpenContext::Inside inside(context_);
      const SourcePtr bytes = zip_.source(*record);
      if (root == nullptr)
        root = read_source(record->is_compressed() ? context_.metered(bytes) : bytes, context_);
      return root;
    } catch (const Error& error) {
      rethrow_in(printable(name), error);
    }
  }

  const Value* read_required(const std::string& name) {
    const Value* const root = read_saved(name);
    if (root == nullptr) fail(ErrorKind::corrupt, "its record {} is missing", printable(name));
    return root;
  }

  const Value* read_json(const ZipRecord& record) {
    if (record.size > tree_.limits.header_bytes) {
      fail_limit(fmt::format("JSON of {} bytes", record.size), "header_bytes",
                 tree_.limits.header_bytes);
    }
    if (record.is_compressed()) context_.count_inflated(record.size);
    return read_json_tree(*zip_.load(record, context_.verify_checksums && record.crc != 0),
                          descriptions_);
  }

  const Value* read_table(const std::string& kind, const std::string& model) {
    const std::string folder = "data/" + kind + '/';
    const ZipRecord* const config = find(fmt::format("{}{}_{}_config.json", folder, model, kind));
    if (config == nullptr) return read_saved(folder + model + ".pt");
    Dict dict;
    for (const auto& [key, entry] : member_of<Dict>(read_json(*config), "config").items) {
      try {
        const std::string file(member_of<String>(entry, "path_name"));
        if (!file.starts_with("weight_") && !file.starts_with("tensor_")) continue;  // An object.
        dict.items.emplace_back(
            tree_.add(key_text(*key)),
            member_of<bool>(entry, "use_pickle")
                ? read_required(folder + file)
                : tree_.add(raw_tensor(folder + file, find_item(entry, "tensor_meta"),
                                       config->crc != 0)));
      } catch (const Error& error) {
        rethrow_in(printable(key_text(*key)), error);
      }
    }
    return tree_.add(std::move(dict));
  }

  LazyTensor raw_tensor(const std::string& file, const Value* meta, bool has_checksums) {
    const Dims shape = extents_of(meta, "sizes");
    const Dims strides = extents_of(meta, "strides");
    const std::int64_t number = member_of<std::int64_t>(meta, "dtype");
    const auto* const type =
        std::ranges::find(kExportedDTypes, number, [](const auto& row) { return row.first; });
    if (type == kExportedDTypes.end() ||
        member_of<std::int64_t>(meta, "layout") != kStridedLayout) {
      return unreadable_tensor(
          DType::bits8, shape, ErrorKind::unsupported,
          fmt::format("its dtype number {} or its layout is not known", number));
    }
    const ZipRecord* const record = find(file);
    if (record == nullptr) fail(ErrorKind::corrupt, "its record {} is missing", printable(file));
    if (record->size == 0 && checked_numel(shape) != 0) {
      return unreadable_tensor(
          type->second, shape, ErrorKind::unsupported,
          "it was a fake tensor when it was exported, so the file has no values for it");
    }
    StoragePtr& storage = storages_[record];
    if (!storage) storage = zip_.storage(*record, context_.verify_checksums && has_checksums);
    const std::optional<std::uint64_t> offset =
        as_count({member_of<std::int64_t>(find_item(meta, "storage_offset"), "as_int")});
    const std::size_t size = element_size(type->second);
    LazyTensor tensor =
        strided_tensor(storage, type->second, shape, strides, offset.value_or(kLargestCount) * size,
                       {.big_endian = big_endian_ && size > 1});
    tensor.keep_strides(strides);
    return tensor;
  }

  const ZipArchive& zip_;
  std::string folder_;
  OpenContext& context_;
  Tree& tree_;
  Tree descriptions_;
  bool big_endian_ =
      find("byteorder") != nullptr && find("byteorder")->size == std::string_view("big").size();
  std::map<const ZipRecord*, StoragePtr> storages_;
  std::map<const ZipRecord*, const Value*> saved_;
};

// The folder that all its records lie in. The oldest layout has none.
std::optional<std::string> exported_folder(const ZipArchive& zip) {
  for (const ZipRecord& record : zip.records()) {
    const std::size_t length = record.name.find('/') + 1;
    const std::string_view name = record.name.substr(length);
    if (name == "archive_format" || name == kOldProgram)
      return std::string(record.name.substr(0, length));
  }
  return std::nullopt;
}

}  // namespace

bool is_exported(const ZipArchive& zip) { return exported_folder(zip).has_value(); }

const Value* read_exported(const Candidate& file, OpenContext& context) {
  const std::optional<std::string> folder =
      file.zip != nullptr ? exported_folder(*file.zip) : std::nullopt;
  if (!folder) return nullptr;
  const Value* const root = ExportedArchive(*file.zip, *folder, context).read();
  context.tree.format = "pytorch-export";
  return root;
}

}  // namespace statedict::detail
