#include "load/read_tree.hpp"

#include <algorithm>
#include <deque>
#include <span>
#include <tuple>

#include "base/slabs.hpp"
#include "base/text.hpp"
#include "hf/codes.hpp"
#include "steps/cast.hpp"
#include "tensor/tie_table.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "tree/names.hpp"
#include "tree/references.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// Names serve only for messages here, so a file cannot make them long.
constexpr std::size_t kLongestName = 400;

std::string segment_of(const Link& link) {
  if (link.role == Link::Role::element) return std::to_string(link.index);
  if (link.role == Link::Role::key) return "(a key)";
  if (link.role == Link::Role::metadata) return "_metadata";
  if (link.key == nullptr) return {};
  if (const auto* text = link.key->get<String>()) return std::string(text->substr(0, kLongestName));
  return is_number(*link.key) ? key_text(*link.key) : "?";
}

// Unlike `entries()`, it visits each value once, keys too, and minds no two tensors of one name.
void find_tensors(const Value& root, TreeTensors& tensors) {
  std::deque<std::pair<const Value*, std::string>> pending;
  AddressIndex containers;
  const auto reach = [&](const Value* value, const auto& name) {
    const auto* node = value->get<TensorValue>();
    if (node != nullptr && tensors.numbers.insert(value).second) {
      tensors.views.push_back({tensors.names.keep(name()), node->tensor, node->coding});
    } else if (is_container(*value) && containers.insert(value).second) {
      pending.emplace_back(value, name());
    }
  };
  if (const auto* dict = root.get<Dict>()) tensors.views.reserve(dict->items.size());
  reach(&root, [&] { return root.is<TensorValue>() ? kBareTensorName : ""; });
  std::string name;
  for (; !pending.empty(); pending.pop_front()) {
    const std::string& parent = pending.front().second;
    for_each_reference(*pending.front().first, [&](const Value* child, const Link& link) {
      if (link.role == Link::Role::unlisted) return;
      reach(child, [&]() -> std::string_view {
        name = parent.empty() ? segment_of(link) : join_name(parent, segment_of(link));
        if (name.size() > kLongestName) name.replace(0, name.size() - kLongestName, "...");
        return name;
      });
    });
  }
}

void round_to(DType precision, std::span<TensorPlace> views) {
  Items items;
  for (const TensorPlace& view : views)
    items.push_back(
        {.name = view.name, .tensor = view.tensor, .leaf = nullptr, .coding = view.coding});
  mark_codes(items);
  round_items(items, precision);
  for (std::size_t i = 0; i < views.size(); ++i) views[i].tensor = std::move(items[i].tensor);
}

// A tensor of one piece, as the stored elements [begin, end) that it reaches over.
struct Reach {
  TensorPlace* view;
  const Piece* piece;
  std::size_t storage;  // Numbered as they come, so that most files need no sorting.
  std::uint64_t width;
  std::int64_t begin;
  std::int64_t end;

  // Equal where the same stored element has the same value.
  [[nodiscard]] auto kind() const {
    const Encoding& encoding = piece->encoding;
    return std::tuple(storage, piece->dtype, view->tensor->dtype, piece->offset % width,
                      encoding.big_endian, encoding.conjugated, encoding.negated);
  }
};

// Whether a tensor of one piece is stored in another order than it had in PyTorch.
bool lies_otherwise(const LazyTensor& tensor) {
  return tensor.pytorch_strides &&
         !are_same_layout(tensor.shape, *tensor.pytorch_strides, tensor.pieces[0].strides);
}

// A piece has lost the strides of its axes of extent 1.
Dims strides_as_stored(const LazyTensor& tensor) {
  if (tensor.pytorch_strides) return *tensor.pytorch_strides;
  Dims strides = row_major_strides(tensor.shape);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    if (tensor.shape[axis] != 1) strides[axis] = tensor.pieces[0].strides[axis];
  }
  return strides;
}

class BlockReader {
 public:
  explicit BlockReader(TreeTensors& tensors) : tensors_(tensors) {}

  void plan(std::span<TensorPlace> views) {
    LongList<Reach> reaches;
    reaches.reserve(views.size());
    blocks_.reserve(views.size());
    AddressIndex storages;
    for (TensorPlace& view : views) {
      const LazyTensor& tensor = *view.tensor;
      if (tensor.failure || tensor.pieces.size() != 1 || lies_otherwise(tensor)) {
        gather(view);
        continue;
      }
      const Piece& piece = tensor.pieces[0];
      const std::uint64_t width = element_size(piece.dtype);
      const auto begin = static_cast<std::int64_t>(piece.offset / width);
      const std::int64_t span = checked_span(tensor.shape, piece.strides).value_or(0);
      reaches.push_back(
          {&view, &piece, storages.insert(piece.storage.get()).first, width, begin, begin + span});
    }
    const auto is_before = [](const Reach& a, const Reach& b) {
      if (a.storage != b.storage) return a.storage < b.storage;
      return std::pair(a.kind(), a.begin) < std::pair(b.kind(), b.begin);
    };
    if (!std::ranges::is_sorted(reaches, is_before)) std::ranges::stable_sort(reaches, is_before);
    for (auto first = reaches.begin(), last = first; first != reaches.end(); first = last) {
      std::int64_t end = first->end;
      for (++last; last != reaches.end() && last->begin < end && last->kind() == first->kind();
           ++last) {
        end = std::max(end, last->end);
      }
      // A lone column of a large matrix would otherwise bring all the matrix along.
      if (last == first + 1 && end - first->begin > first->view->tensor->numel()) {
        gather(*first->view);
      } else {
        share({first, last}, end - first->begin);
      }
    }
  }

  void read(const TransferOptions& options, bool maps) {
    ReadBudget budget;
    Slabs slabs;
    tensors_.blocks.reserve(blocks_.size());
    for (const Block& block : blocks_) {
      budget.admit(block.name, *block.source);
      if (!tensors_.blocks.emplace_back(maps ? mapped(*block.source) : TensorBlock()).mapping)
        slabs.expect(block.source->nbytes());
    }
    Transfer transfer(options);
    transfer.reserve(blocks_.size());
    for (std::size_t i = 0; i < blocks_.size(); ++i) {
      const auto& [name, source] = blocks_[i];
      TensorBlock& block = tensors_.blocks[i];
      if (block.mapping) {
        transfer.check(name, source);
      } else {
        block.values = Internal::uninitialized(source->dtype, source->shape, &slabs);
        transfer.copy(name, source, block.values.data(), source->dtype);
      }
    }
    transfer.run();
    for (Transfer::Job job = 0; job < blocks_.size(); ++job) {
      tensors_.out_of_range.add(blocks_[job].name, transfer.losses(job));
    }
  }

 private:
  struct Block {
    std::string_view name;
    TensorPtr source;
  };

  static TensorBlock mapped(const LazyTensor& run) {
    constexpr std::uint64_t kLeastMapped = 64 << 10;  // A process may have only so many mappings.
    if (run.nbytes() < kLeastMapped || !run.is_one_run()) return {};
    const Piece& piece = run.pieces[0];
    if (piece.dtype != run.dtype || run.dtype == DType::bool_ || !piece.encoding.plain()) return {};
    std::shared_ptr<std::byte> bytes = piece.storage->map_copy(piece.offset, run.nbytes());
    if (reinterpret_cast<std::uintptr_t>(bytes.get()) % element_size(run.dtype) != 0) return {};
    return {{}, std::move(bytes), run.nbytes()};
  }

  // Gives the tensor a dense block, which only the tensors that are tied to it share.
  void gather(TensorPlace& view) {
    const LazyTensor& tensor = *view.tensor;
    if (!tensor.failure) view.strides = tensor.strides_of_copy();
    const auto [known, is_new] = gathered_.try_emplace(&tensor, &view);
    if (!is_new && are_same_layout(tensor.shape, view.strides, known->second->strides)) {
      view.block = known->second->block;
      return;
    }
    view.block = blocks_.size();
    const bool reorders = !tensor.failure && !is_row_major(tensor.shape, view.strides);
    blocks_.push_back({view.name, reorders ? std::make_shared<LazyTensor>(
                                                 permute(tensor, memory_order(view.strides)))
                                           : view.tensor});
  }

  // Reads `count` elements as they lie, and leaves each tensor its strides.
  void share(std::span<const Reach> reaches, std::int64_t count) {
    const Reach& first = reaches.front();
    for (const Reach& reach : reaches) {
      reach.view->is_alone = reaches.size() == 1;
      reach.view->block = blocks_.size();
      reach.view->offset = reach.begin - first.begin;
      reach.view->strides = strides_as_stored(*reach.view->tensor);
    }
    if (reaches.size() == 1 && first.view->tensor->is_one_run())
      return blocks_.push_back({first.view->name, first.view->tensor});
    LazyTensor run = dense_tensor(first.piece->storage, first.piece->dtype, {count},
                                  first.piece->offset, first.piece->encoding);
    run.dtype = first.view->tensor->dtype;
    run.expansion_limit = first.view->tensor->expansion_limit;
    blocks_.push_back({first.view->name, std::make_shared<LazyTensor>(std::move(run))});
  }

  TreeTensors& tensors_;
  LongList<Block> blocks_;
  TieTable<const TensorPlace*> gathered_;
};

}  // namespace

TreeTensors read_tree(const Value& root, std::optional<DType> precision,
                      const TransferOptions& options, Reading reading) {
  TreeTensors tensors;
  find_tensors(root, tensors);
  if (precision) round_to(*precision, tensors.views);
  BlockReader reader(tensors);
  reader.plan(tensors.views);
  if (reading != Reading::nothing) reader.read(options, reading == Reading::maps);
  return tensors;
}

}  // namespace statedict::detail
