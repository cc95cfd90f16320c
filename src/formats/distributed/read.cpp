#include "formats/distributed/read.hpp"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/assemble.hpp"
#include "formats/distributed/chunk.hpp"
#include "formats/distributed/fields.hpp"
#include "formats/distributed/nesting.hpp"
#include "formats/pytorch/read.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/sources.hpp"
#include "tensor/dtype.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

[[noreturn]] void fail_metadata(std::string_view what, const Value& found) {
  fail(ErrorKind::corrupt, "the metadata is damaged: it lacks {} in {}", what, repr(found, 160));
}

// `convert` gives a pointer or an optional.
template <class Convert>
auto field(const Value& value, std::string_view name, Convert convert) {
  const Value* const found = find_field(&value, name);
  auto converted = found != nullptr ? convert(*found) : decltype(convert(value)){};
  if (!converted) fail_metadata(name, value);
  return *std::move(converted);
}

template <class T>
const T& field(const Value& value, std::string_view name) {
  const Value* const found = find_field(&value, name);
  if (found == nullptr || !found->is<T>()) fail_metadata(name, value);
  return *found->get<T>();
}

// The state of `TensorProperties` is a tuple that starts with the dtype.
std::optional<DType> dtype_in(const Value& properties) {
  if (const Value* const dtype = find_field(&properties, "dtype")) return as_dtype(*dtype);
  const auto* object = properties.get<Object>();
  const auto state = items_of(object != nullptr ? object->state : nullptr);
  return state.empty() ? std::nullopt : as_dtype(*state[0]);
}

// It is the third in that tuple.
bool requires_grad_in(const Value* properties) {
  const auto* object = properties != nullptr ? properties->get<Object>() : nullptr;
  const auto state = items_of(object != nullptr ? object->state : nullptr);
  return state.size() > 2 && state[2]->is<bool>() && *state[2]->get<bool>();
}

// One value of the checkpoint, gathered from the metadata of all ranks.
struct SavedValue {
  std::string name;
  std::vector<Nesting::Step> path;
  /// By metadata file. Each is a plain value or a whole tensor, or null if that rank has neither.
  std::vector<const Value*> copies = {};
  bool is_tensor = false;
  PythonType python_type = PythonType::plain;
  DType dtype = DType::bits8;
  Shape shape = {};
  std::vector<SavedBox> boxes = {};  ///< Those that are less than the whole tensor.
};

class RankFiles {
 public:
  RankFiles(const Folder& folder, OpenContext& context) : folder_(folder), context_(context) {}

  // The metadata is far larger than what is kept of it, so it gets a tree of its own.
  void read_metadata(const std::string& name) {
    Tree metadata;
    metadata.limits = context_.tree.limits;
    metadata_ = &metadata;
    const Value& root = *read_bare_pickle(context_.open_file(folder_, name), 0, metadata);
    std::ranges::move(metadata.callables, std::back_inserter(context_.tree.callables));
    for (const std::string& note : metadata.notes)
      context_.tree.add_note(printable(name) + ": " + note);
    index(root);
    for (const auto& [key, description] : field<Dict>(root, "state_dict_metadata").items) {
      if (!key->is<String>()) fail_metadata("a name", *key);
      try {
        add(std::string(*key->get<String>()), *description);
      } catch (const Error& error) {
        rethrow_in(printable(*key->get<String>()), error);
      }
    }
    add_empty_dicts(find_field(&root, "planner_data"));
    metadata_ = nullptr;
    ++rank_;
  }

  const Value* root() {
    Tree& tree = context_.tree;
    Nesting nesting(tree);
    Replicas replicas(context_);
    Dict copies;
    for (SavedValue& saved : values_) {
      for (std::size_t rank = 0; rank_ > 1 && rank < saved.copies.size(); ++rank) {
        if (saved.copies[rank] == nullptr) continue;
        copies.items.emplace_back(tree.add(fmt::format("{} of rank {}", saved.name, rank)),
                                  saved.copies[rank]);
      }
      try {
        nesting.insert(saved.path, joined(saved, replicas));
      } catch (const Error& error) {
        rethrow_in(printable(saved.name), error);
      }
    }
    if (rank_ > 1) tree.source_roots.emplace_back("", tree.add(std::move(copies)));
    return nesting.finish();
  }

 private:
  const Value* joined(SavedValue& saved, Replicas& replicas) {
    if (saved.boxes.empty() && !saved.copies.empty())
      return replicas.merge(saved.name, saved.copies);
    // A whole copy beside slices overlaps them, which `assemble` refuses.
    for (const Value* const copy : saved.copies) {
      if (copy != nullptr)
        saved.boxes.push_back({Shape(saved.shape.size()), *copy->get<TensorValue>()->tensor});
    }
    return add_tensor(saved, assemble(saved.dtype, saved.shape, std::move(saved.boxes), replicas));
  }

  const Value* add_tensor(const SavedValue& saved, LazyTensor tensor) {
    Value* const value = context_.tree.add(std::move(tensor));
    value->python_type = saved.python_type;
    return value;
  }

  void add_copy(SavedValue& saved, const Value* copy) {
    charge_copy(*metadata_, (rank_ - std::min(rank_, saved.copies.size())) * sizeof(void*));
    saved.copies.resize(rank_ + 1);
    saved.copies[rank_] = copy;
  }

  // The `index` of a chunk is only a hint, so its name and origin identify it.
  std::string key_of(const std::string& name, const Shape& origin) {
    charge_copy(*metadata_, name.size() + std::span(origin).size_bytes() + sizeof(SavedBox));
    return shape_text(origin) + name;
  }

  void index(const Value& root) {
    locations_.clear();
    paths_.clear();
    for (const auto& [key, location] : field<Dict>(root, "storage_data").items) {
      const Dims origin =
          find_field(key, "offset") != nullptr ? field(*key, "offset", as_shape) : Dims();
      locations_[key_of(std::string(field<String>(*key, "fqn")), origin)] = location;
    }
    const Value* const paths = find_field(&root, "planner_data");
    if (paths == nullptr || !paths->is<Dict>()) return;
    for (const auto& [key, path] : paths->get<Dict>()->items) {
      if (const auto* name = key->get<String>()) paths_[*name] = path;
    }
  }

  // Keys may have dots of their own, so only the planner's record tells where a name splits.
  std::vector<Nesting::Step> path_of(const std::string& name) {
    const auto found = paths_.find(name);
    std::vector<Nesting::Step> path;
    for (const Value* step : items_of(found != paths_.end() ? found->second : nullptr)) {
      const auto* key = step->get<String>();
      const auto* position = step->get<std::int64_t>();
      if (key == nullptr && position == nullptr) return {name};
      charge_copy(*metadata_, 2 * sizeof(Value) + (key != nullptr ? key->size() : 0));
      path.push_back(key != nullptr ? Nesting::Step(std::string(*key)) : Nesting::Step(*position));
    }
    if (path.empty()) path.emplace_back(name);
    return path;
  }

  // Its bytes in the file, and what opens them.
  std::pair<SourcePtr, ItemOpener> item(const std::string& name, const Shape& origin) {
    const auto found = locations_.find(key_of(name, origin));
    if (found == locations_.end()) {
      fail(ErrorKind::corrupt, "the metadata gives no file for its chunk at {}",
           shape_text(origin));
    }
    const Value& location = *found->second;
    const Value* const transforms = find_field(&location, "transform_descriptors");
    const auto extensions = items_of(transforms);
    const auto* const only = extensions.size() == 1 ? extensions[0]->get<String>() : nullptr;
    const bool is_compressed =
        only != nullptr && (std::string(*only) + '.').starts_with("stream.zstd/1.");
    if (!extensions.empty() && !is_compressed) {
      fail(ErrorKind::unsupported,
           "it was saved through the extensions {}, which statedict does not undo; save it without",
           repr(*transforms, 120));
    }
    const std::string relative(field<String>(location, "relative_path"));
    charge_copy(*metadata_, relative.size());
    try {
      SourcePtr& file = files_[relative];
      if (!file) file = context_.open_file(folder_, name_within_folder(relative));
      const SourcePtr stored = slice_source(file, field(location, "offset", as_count),
                                            field(location, "length", as_count));
      return {stored, item_opener(stored, is_compressed ? pile_ : nullptr)};
    } catch (const Error& error) {
      rethrow_in(printable(relative), error);
    }
  }

  void add(const std::string& name, const Value& description) {
    const auto [position, is_new] = positions_.try_emplace(name, values_.size());
    if (is_new) values_.push_back({name, path_of(name)});
    SavedValue& saved = values_[position->second];
    const bool is_tensor = find_field(&description, "chunks") != nullptr;
    if (!is_new && is_tensor != saved.is_tensor)
      fail(ErrorKind::corrupt, "the ranks disagree on whether it is a tensor");
    saved.is_tensor = is_tensor;
    // Many names could point at one large item.
    if (!is_tensor) {
      const SourcePtr bytes =
          item(name, {}).second(std::bind_front(&OpenContext::count_spooled, &context_));
      return add_copy(saved, read_item(context_.metered(bytes), context_));
    }
    const DType dtype = field(description, "properties", dtype_in);
    const Shape shape = field(description, "size", as_shape);
    if (!is_new && (dtype != saved.dtype || shape != saved.shape)) {
      fail(ErrorKind::corrupt, "the ranks disagree on its dtype or shape");
    }
    saved.dtype = dtype;
    saved.shape = shape;
    if (requires_grad_in(find_field(&description, "properties")) &&
        is_floating(component_type(dtype)))
      saved.python_type = PythonType::requires_grad;
    for (const Value* chunk : field<Sequence>(description, "chunks").items) {
      const Shape origin = field(*chunk, "offsets", as_shape);
      const Shape extents = field(*chunk, "sizes", as_shape);
      charge_copy(*metadata_, std::span(origin).size_bytes() + std::span(extents).size_bytes());
      if (checked_numel(extents) == 0) continue;
      auto [stored, open] = item(name, origin);
      LazyTensor tensor = lazy_chunk(std::move(stored), std::move(open), dtype, extents, context_);
      if (extents == shape && origin == Shape(shape.size())) {
        add_copy(saved, add_tensor(saved, std::move(tensor)));
      } else {
        saved.boxes.push_back({origin, std::move(tensor)});
      }
    }
  }

  // Our writer stores these without a description, so that PyTorch passes them over.
  void add_empty_dicts(const Value* paths) {
    if (paths == nullptr || !paths->is<Dict>()) return;
    for (const auto& [key, path] : paths->get<Dict>()->items) {
      if (!key->is<String>()) continue;
      const std::string name(*key->get<String>());
      if (positions_.contains(name) || !locations_.contains(key_of(name, {}))) continue;
      positions_.emplace(name, values_.size());
      values_.push_back({name, path_of(name), {context_.tree.add(Dict{})}});
    }
  }

  const Folder& folder_;
  OpenContext& context_;
  std::unordered_map<std::string, SourcePtr> files_;
  std::unordered_map<std::string, std::size_t> positions_;
  std::vector<SavedValue> values_;
  std::shared_ptr<Pile> pile_ = std::make_shared<Pile>();  // For compressed items.
  // Of the metadata file that is being read.
  Tree* metadata_ = nullptr;
  std::size_t rank_ = 0;
  std::unordered_map<std::string, const Value*> locations_;
  std::unordered_map<std::string_view, const Value*> paths_;
};

std::vector<std::string> metadata_files(const Folder& folder) {
  if (folder.has(".metadata")) return {".metadata"};
  const std::vector<std::string> names = folder.list();
  const auto ending_in = [&](std::string_view end) {
    return static_cast<std::size_t>(std::ranges::count_if(names, [&](const std::string& name) {
      return name.starts_with("__") && name.ends_with(end);
    }));
  };
  std::vector<std::string> files(ending_in(".metadata"));
  if (files.empty() && ending_in(".distcp") > 0) {
    fail(ErrorKind::io,
         "the folder has .distcp files but no .metadata, which is written last; the save did not "
         "finish, or a copy left out hidden files");
  }
  for (std::size_t rank = 0; rank < files.size(); ++rank) {
    files[rank] = fmt::format("__{}.metadata", rank);
  }
  for (const std::string_view name : names) {
    if (!name.starts_with("__") || !name.ends_with(".distcp")) continue;
    const auto rank = parse_index(name.substr(2, name.find('_', 2) - 2));
    if (rank.value_or(0) < files.size()) continue;
    fail(ErrorKind::io,
         "the folder has {} but no __{}.metadata, which is written last; that rank's save did not "
         "finish",
         printable(name), rank.value_or(0));
  }
  return files;
}

}  // namespace

const Value* read_distributed(const Folder& folder, OpenContext& context) {
  const std::vector<std::string> files = metadata_files(folder);
  if (files.empty()) return nullptr;
  RankFiles checkpoint(folder, context);
  for (const std::string& name : files) {
    try {
      checkpoint.read_metadata(name);
    } catch (const Error& error) {
      rethrow_in(name, error);
    }
  }
  context.tree.format = "pytorch-distributed";
  return checkpoint.root();
}

std::vector<std::string> files_named_by(const Source& metadata) {
  Tree tree;
  std::set<std::string> names;
  try {
    const Value& root = *read_bare_pickle(SourcePtr(SourcePtr(), &metadata), 0, tree);
    for (const auto& [key, location] : field<Dict>(root, "storage_data").items)
      names.emplace(field<String>(*location, "relative_path"));
  } catch (const Error& error) {
    if (error.kind() == ErrorKind::io) throw;
  }
  return {names.begin(), names.end()};
}

void refuse_distributed_part(std::string_view name) {
  if (!name.ends_with(".distcp")) return;
  fail(ErrorKind::unsupported,
       "it is one rank's part of a distributed checkpoint; open the folder that it lies in");
}

}  // namespace statedict::detail
