#include "formats/distributed/write.hpp"

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/read.hpp"
#include "pickle/pickler.hpp"
#include "tensor/part.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// PyTorch saves a list whole unless it has a dict or a tensor somewhere inside, and a tuple always.
bool is_flattened(const Value& value) {
  const auto* list = value.get<Sequence>();
  if (list == nullptr) return value.is<Dict>();
  return list->type == Sequence::Type::list &&
         std::ranges::any_of(list->items, [](const Value* item) {
           return item->is<TensorValue>() || is_flattened(*item);
         });
}

bool has_parts(const Value& value) {
  return std::ranges::any_of(name_values(value, {}, Leaves::tensors).leaves, [](const Leaf& leaf) {
    return own_part(*leaf.value->get<TensorValue>()->tensor).has_value();
  });
}

class OffsetSink final : public Sink {
 public:
  OffsetSink(Sink& whole, std::uint64_t offset) : whole_(whole), offset_(offset) {}
  void write(std::uint64_t offset, std::span<const std::byte> bytes) override {
    whole_.write(offset_ + offset, bytes);
  }

 private:
  Sink& whole_;
  std::uint64_t offset_;
};

// Makes the values of PyTorch's dataclasses.
class MetadataBuilder {
 public:
  using Fields = std::initializer_list<std::pair<const char*, const Value*>>;

  template <class T>
  const Value* of(T value) {
    return tree_.add(std::move(value));
  }

  const Value* instance(std::string_view type, const Value* state) {
    return of(
        Object{.class_name = "torch.distributed.checkpoint." + std::string(type), .state = state});
  }

  const Value* instance(std::string_view type, Fields fields) {
    Dict state;
    for (const auto& [name, value] : fields) state.items.emplace_back(of(std::string(name)), value);
    return instance(type, of(std::move(state)));
  }

  const Value* size(const Shape& shape) {
    Sequence numbers{Sequence::Type::tuple};
    for (const std::int64_t extent : shape) numbers.items.push_back(of(extent));
    return of(Value{std::move(numbers), PythonType::size});
  }

  const Value* description(const DistributedItems::Item& item) {
    if (!item.tensor) return instance("metadata.BytesStorageMetadata", Fields{});
    Sequence chunks;
    for (const auto& chunk : item.chunks)
      chunks.items.push_back(
          instance("metadata.ChunkStorageMetadata",
                   {{"offsets", size(chunk.origin)}, {"sizes", size(chunk.extents)}}));
    const bool requires_grad = item.value->python_type == PythonType::requires_grad ||
                               item.value->python_type == PythonType::parameter;
    // The dtype, the layout, requires_grad, the memory format and pin_memory.
    const Sequence properties{
        Sequence::Type::tuple,
        {of(Global{fmt::format("torch.{}", to_string(item.tensor->dtype))}),
         of(Value{String("torch.strided"), PythonType::layout}), of(requires_grad),
         of(Object{"torch.distributed.checkpoint.metadata._MEM_FORMAT_ENCODING",
                   {of(std::int64_t{0})}}),
         of(false)}};
    return instance("metadata.TensorStorageMetadata",
                    {{"properties", instance("metadata.TensorProperties", of(properties))},
                     {"size", size(item.shape)},
                     {"chunks", of(std::move(chunks))}});
  }

  Dict::Item location(const DistributedItems::Item& item, std::int64_t index,
                      std::span<const std::string> files) {
    const DistributedItems::Chunk& chunk = item.chunks[index];
    const Value* const none = of(None{});
    return {
        instance("metadata.MetadataIndex", {{"fqn", of(item.name)},
                                            {"index", item.tensor ? of(index) : none},
                                            {"offset", item.tensor ? size(chunk.origin) : none}}),
        instance("filesystem._StorageInfo",
                 {{"relative_path", of(files[chunk.file])},
                  {"offset", of(static_cast<std::int64_t>(chunk.offset))},
                  {"length", of(static_cast<std::int64_t>(chunk.length))}})};
  }

 private:
  Tree tree_;
};

}  // namespace

DistributedItems::DistributedItems(Checkpoint plain, bool keeps_keys)
    : plain_(std::move(plain)),
      keeps_keys_(keeps_keys),
      tree_(Tree::derived_from(Internal::subtree(plain_).tree)) {
  const Value& root = *Internal::subtree(plain_).root;
  if (!root.is<Dict>())
    fail(ErrorKind::unsupported, "a distributed checkpoint is a dict, and this is none");
  std::vector<Nesting::Step> path;
  add(root, path);
  std::set<std::string_view> names;
  for (const Item& item : items) {
    if (!names.insert(item.name).second)
      fail(ErrorKind::unsupported, "two values would be called {}", printable(item.name));
  }
}

void DistributedItems::add(const Value& value, std::vector<Nesting::Step>& path) {
  const auto name = [&path] {
    std::string text;
    for (const Nesting::Step& step : path)
      text =
          join_name(text, std::visit([](const auto& own) { return fmt::format("{}", own); }, step));
    return text;
  };
  const auto* dict = value.get<Dict>();
  const auto is_text = [](const Dict::Item& item) { return item.first->is<String>(); };
  // Our reader gives these two their integers back.
  const bool loses_keys = dict != nullptr && !std::ranges::all_of(dict->items, is_text) &&
                          !name().ends_with("state") && !name().ends_with("milestones");
  const bool is_whole =
      !is_flattened(value) || (loses_keys && keeps_keys_ && !path.empty() && !has_parts(value));
  const std::vector<Child> inside = is_whole ? std::vector<Child>() : children(value);
  if (inside.empty() && !path.empty()) {
    // PyTorch saves a NumPy array whole, as it does any object that is no tensor.
    const auto* node =
        value.python_type != PythonType::ndarray ? value.get<TensorValue>() : nullptr;
    items.push_back({name(), path, &value, node != nullptr ? node->tensor : nullptr});
    if (node != nullptr) items.back().shape = node->tensor->shape;
    return;
  }
  if (loses_keys) notes_.push_back(name());
  for (std::int64_t i = 0; i < std::ssize(inside); ++i) {
    path.push_back(dict != nullptr ? Nesting::Step(inside[i].segment) : Nesting::Step(i));
    add(*inside[i].value, path);
    path.pop_back();
  }
}

void DistributedItems::write_only(Item& item, LazyTensor part) {
  Value* const value = tree_->add(std::move(part));
  value->python_type = item.value->python_type;
  item.value = value;
  item.tensor = value->get<TensorValue>()->tensor;
}

FileLayout DistributedItems::lay_out(const std::vector<bool>& wanted,
                                     std::vector<std::uint64_t>& places) const {
  struct Frame {
    std::uint64_t offset;
    std::size_t slots;
    decltype(FileLayout::write_frame) write;
  };
  FileLayout whole;
  std::vector<Frame> frames;
  ReadBudget budget;
  for (const Entry& entry : plain_.entries()) budget.admit(entry.name(), *Internal::tensor(entry));
  for (std::size_t i = 0; i < items.size(); ++i) {
    FileLayout own;
    if (wanted[i]) own = lay_out_pytorch(Internal::checkpoint(tree_, items[i].value), {});
    places.insert(places.end(), {wanted[i] ? whole.size : 0, own.size});
    if (!wanted[i]) continue;
    for (const FileLayout::Slot& slot : own.slots)
      whole.slots.push_back({items[i].name, slot.tensor, whole.size + slot.offset});
    frames.push_back({whole.size, own.slots.size(), std::move(own.write_frame)});
    whole.size += own.size;
  }
  whole.write_frame = [frames = std::move(frames)](Sink& sink,
                                                   std::span<const std::uint32_t> crcs) {
    for (const Frame& frame : frames) {
      OffsetSink part(sink, frame.offset);
      frame.write(part, crcs.first(frame.slots));
      crcs = crcs.subspan(frame.slots);
    }
  };
  if (!notes_.empty())
    whole.notes.push_back(
        "a distributed checkpoint's keys are text, so those of these dicts become that: " +
        list_text(notes_));
  return whole;
}

FileLayout DistributedItems::lay_out_alone() {
  std::vector<std::uint64_t> places;
  FileLayout layout = lay_out(std::vector(items.size(), true), places);
  for (std::size_t i = 0; i < items.size(); ++i)
    items[i].chunks = {
        {0, places[2 * i], places[2 * i + 1], Shape(items[i].shape.size()), items[i].shape}};
  return layout;
}

std::string DistributedItems::metadata(std::span<const std::string> files) const {
  MetadataBuilder make;
  Dict descriptions;
  Dict paths;
  Dict locations;
  for (const Item& item : items) {
    Sequence path{Sequence::Type::tuple};
    for (const Nesting::Step& step : item.path)
      path.items.push_back(std::visit([&](const auto& own) { return make.of(own); }, step));
    // PyTorch leaves an empty dict out, and takes a folder that describes one for its old layout.
    // Our reader finds it by its path and location.
    if (const auto* dict = item.value->get<Dict>(); dict == nullptr || !dict->items.empty())
      descriptions.items.emplace_back(make.of(item.name), make.description(item));
    paths.items.emplace_back(make.of(item.name), make.of(std::move(path)));
    for (std::int64_t i = 0; i < std::ssize(item.chunks); ++i)
      locations.items.push_back(make.location(item, i, files));
  }
  return Pickler().dump(*make.instance("metadata.Metadata",
                                       {{"state_dict_metadata", make.of(std::move(descriptions))},
                                        {"planner_data", make.of(std::move(paths))},
                                        {"storage_data", make.of(std::move(locations))},
                                        {"storage_meta", make.of(None{})},
                                        {"version", make.of(std::string("1.0.0"))}}));
}

std::string rank_file_name(int rank, std::uint64_t generation) {
  return fmt::format("__{}_{}.distcp", rank, generation);
}

std::optional<std::uint64_t> generation_of(std::string_view name) {
  if (!name.starts_with("__") || !name.ends_with(".distcp") ||
      name.find('/') != std::string_view::npos)
    return std::nullopt;
  return parse_index(without_extension(name.substr(name.rfind('_') + 1)));
}

CheckpointNames distributed_names() {
  // No file is ever called that. The name is only that of the lock.
  return {".distributed",
          {kMetadataName},
          [](std::string_view name) { return generation_of(name).has_value(); },
          files_named_by};
}

}  // namespace statedict::detail
