// DeepSpeed's ZeRO. Each rank's optimizer file has a stretch of the flattened float32 weights, and
// the model's file has their names and shapes.
#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/distributed/fields.hpp"
#include "formats/distributed/read.hpp"
#include "formats/distributed/replicas.hpp"
#include "formats/pytorch/tensors.hpp"
#include "io/sources.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

constexpr std::string_view kOptimizerFile = "_optim_states.pt";
constexpr std::string_view kModelFile = "_model_states.pt";

const Value& zero_field(const Value* value, std::string_view name) {
  const Value* const found = find_field(value, name);
  if (found == nullptr) fail(ErrorKind::corrupt, "the ZeRO checkpoint lacks {}", name);
  return *found;
}

// It may be an enum, or one for each group.
std::int64_t largest_number(const Value& value) {
  const auto* object = value.get<Object>();
  std::uint64_t largest = as_count(value).value_or(0);
  for (const Value* const item :
       object != nullptr ? std::span(object->arguments) : items_of(&value))
    largest = std::max(largest, as_count(*item).value_or(0));
  return static_cast<std::int64_t>(largest);
}

TensorPtr flat_tensor(const Value* value) {
  const TensorPtr tensor = value != nullptr ? stored_tensor(*value) : nullptr;
  if (!tensor) fail(ErrorKind::corrupt, "a rank's part of the weights is missing or unreadable");
  return shared(reshape(*tensor, {tensor->numel()}));
}

std::vector<std::pair<std::string, Dims>> named_shapes(const Value* dict) {
  std::vector<std::pair<std::string, Dims>> all;
  for (const Child& child : dict != nullptr ? children(*dict) : std::vector<Child>()) {
    const std::optional<Dims> shape = as_shape(*child.value);
    if (!shape || !checked_numel(*shape))
      fail(ErrorKind::corrupt, "{} has no shape", printable(child.segment));
    all.emplace_back(child.segment, *shape);
  }
  return all;
}

std::map<std::string, const Value*> by_key(const Value* dict) {
  std::map<std::string, const Value*> all;
  for (const Child& child : dict != nullptr ? children(*dict) : std::vector<Child>())
    all.emplace(child.segment, child.value);
  return all;
}

class ZeroReader {
 public:
  ZeroReader(const Folder& folder, OpenContext& context)
      : folder_(folder), context_(context), tree_(context.tree) {}

  const Value* read() {
    read_ranks();
    add_buffers();
    add_frozen();
    try {
      stage_ == 3 ? add_interleaved() : add_stretches();
    } catch (const Error& error) {
      fail(ErrorKind::corrupt,
           "its ranks' weights do not fit its shapes; are the files from different saves? ({})",
           error.what());
    }
    for (const auto& [name, same] : by_key(find_field(models_[0], "shared_params"))) {
      const auto found = positions_.find(key_text(*same));
      if (found != positions_.end()) put(name, weights_.items[found->second].second);
    }
    Dict root{{{tree_.add(std::string("model")), tree_.add(std::move(weights_))}}};
    // The rest is the run's own state, such as its steps and its scheduler.
    for (const auto& [key, value] : models_[0]->get<Dict>()->items) {
      const std::string name = key_text(*key);
      if (name != "model" && name != "module" && name != "buffer_names" &&
          name.find("param") == std::string::npos)
        root.items.emplace_back(key, value);
    }
    tree_.format = "deepspeed-zero";
    tree_.add_note("the optimizer's moments are not joined; each rank's file opens by its name");
    return tree_.add(std::move(root));
  }

 private:
  std::map<std::uint64_t, std::string> files_by_rank(std::string_view end) const {
    constexpr std::string_view kRank = "zero_pp_rank_";
    std::map<std::uint64_t, std::string> files;
    for (const std::string& name : folder_.list()) {
      if (!name.ends_with(end)) continue;
      if (name.find("mp_rank_00_") == std::string::npos || name.starts_with("layer_") ||
          name.starts_with("expp_"))
        fail(ErrorKind::unsupported,
             "{} is from a run with model, pipeline or expert parallelism, whose pieces only the "
             "model's code can join",
             printable(name));
      const std::size_t at = name.find(kRank);
      const std::string rest = at == std::string::npos ? "0" : name.substr(at + kRank.size());
      if (!files.emplace(parse_index(rest.substr(0, rest.find('_'))).value_or(0), name).second)
        fail(ErrorKind::corrupt,
             "{} is a second file for one rank; are the files from different saves?",
             printable(name));
    }
    return files;
  }

  const Value* read_rank(const std::map<std::uint64_t, std::string>& files, std::uint64_t rank,
                         std::string_view end) {
    const auto file = files.find(rank);
    if (file == files.end()) fail(ErrorKind::io, "the file *{} of rank {} is missing", end, rank);
    try {
      const Value* const root = read_source(context_.open_file(folder_, file->second), context_);
      if (!root->is<Dict>()) fail(ErrorKind::corrupt, "it holds no dict");
      tree_.source_roots.emplace_back(file->second, root);
      return root;
    } catch (const Error& error) {
      rethrow_in(printable(file->second), error);
    }
  }

  void read_ranks() {
    const auto optimizers = files_by_rank(kOptimizerFile);
    const auto models = files_by_rank(kModelFile);
    std::vector<const Value*> states;
    for (std::int64_t rank = 0, ranks = 1; rank < ranks; ++rank) {
      const Value* const state =
          &zero_field(read_rank(optimizers, rank, kOptimizerFile), "optimizer_state_dict");
      states.push_back(state);
      const std::int64_t count = largest_number(zero_field(state, "partition_count"));
      if (rank == 0) {
        ranks = count;
        stage_ = largest_number(zero_field(state, "zero_stage"));
        paddings_ = find_field(state, "param_alignment_paddings");
      }
      if (stage_ < 1 || stage_ > 3) fail(ErrorKind::unsupported, "ZeRO has no stage {}", stage_);
      if (count != ranks || std::ssize(optimizers) > ranks)
        fail(ErrorKind::corrupt,
             "its files disagree on the number of ranks; are they from different saves?");
      std::vector<TensorPtr>& groups = groups_.emplace_back();
      for (const Value* const group : items_of(&zero_field(
               state, stage_ == 3 ? "fp32_flat_groups" : "single_partition_of_fp32_groups")))
        groups.push_back(flat_tensor(group));
      if (groups.empty() || groups.size() != groups_[0].size())
        fail(ErrorKind::corrupt, "rank {} has other groups of parameters", rank);
      if (rank == 0 || stage_ == 3) models_.push_back(read_rank(models, rank, kModelFile));
    }
    Replicas replicas(context_);
    replicas.expect_one_save(states);
    replicas.expect_one_save(models_);
  }

  void put(const std::string& name, const Value* value) {
    const auto [position, is_new] = positions_.emplace(name, weights_.items.size());
    if (is_new) weights_.items.emplace_back(tree_.add(name), value);
    weights_.items[position->second].second = value;
  }

  // The tensor is the start of `parts`, joined.
  void put(const std::string& name, std::span<const TensorPtr> parts, const Dims& shape) {
    const LazyTensor whole = reshape(slice(concatenate(parts, 0), 0, 0, numel(shape)), shape);
    put(name, tree_.add(is_floating(whole.dtype) ? cast(whole, DType::float32) : whole));
  }

  void add_buffers() {
    const auto module = by_key(find_field(models_[0], "module"));
    for (const Value* const key : items_of(find_field(models_[0], "buffer_names"))) {
      const auto found = module.find(key_text(*key));
      if (found == module.end()) continue;
      const TensorPtr flat = flat_tensor(found->second);
      put(found->first, {&flat, 1}, stored_tensor(*found->second)->shape);
    }
  }

  void add_frozen() {
    std::vector<std::map<std::string, const Value*>> fragments;
    fragments.reserve(models_.size());
    for (const Value* const model : models_)
      fragments.push_back(by_key(find_field(model, "frozen_param_fragments")));
    for (const auto& [name, shape] : named_shapes(find_field(models_[0], "frozen_param_shapes"))) {
      std::vector<TensorPtr> parts;
      parts.reserve(fragments.size());
      for (auto& own : fragments) parts.push_back(flat_tensor(own[name]));
      put(name, parts, shape);
    }
  }

  // Stages 1 and 2: the ranks' stretches of a group follow each other.
  void add_stretches() {
    const auto shapes = items_of(&zero_field(models_[0], "param_shapes"));
    if (shapes.size() != groups_[0].size()) fail(ErrorKind::corrupt, "the groups differ");
    for (std::size_t group = 0; group < shapes.size(); ++group) {
      std::vector<TensorPtr> stretches;
      stretches.reserve(groups_.size());
      for (const auto& rank : groups_) stretches.push_back(rank[group]);
      const LazyTensor all = concatenate(stretches, 0);
      auto gaps =
          items_of(group < items_of(paddings_).size() ? items_of(paddings_)[group] : nullptr);
      std::int64_t offset = 0;
      for (const auto& [name, shape] : named_shapes(shapes[group])) {
        const TensorPtr part = shared(slice(all, 0, offset, offset + numel(shape)));
        put(name, {&part, 1}, shape);
        offset += numel(shape) + (gaps.empty() ? 0 : largest_number(*gaps[0]));
        gaps = gaps.subspan(gaps.empty() ? 0 : 1);
      }
      // A group is padded to a multiple of twice the ranks.
      const std::int64_t unit = 2 * std::ssize(groups_);
      if ((offset + unit - 1) / unit != (all.numel() + unit - 1) / unit)
        fail(ErrorKind::corrupt, "{} values are left over", all.numel() - offset);
    }
  }

  // Stage 3: each rank has an equal part of each parameter.
  void add_interleaved() {
    std::vector<LazyTensor> ranks;
    ranks.reserve(groups_.size());
    for (const auto& groups : groups_) ranks.push_back(concatenate(groups, 0));
    std::int64_t offset = 0;
    for (const Value* const group : items_of(&zero_field(models_[0], "param_shapes"))) {
      for (const auto& [name, shape] : named_shapes(group)) {
        const std::int64_t share = (numel(shape) + std::ssize(ranks) - 1) / std::ssize(ranks);
        std::vector<TensorPtr> parts;
        parts.reserve(ranks.size());
        for (const LazyTensor& rank : ranks)
          parts.push_back(shared(slice(rank, 0, offset, offset + share)));
        put(name, parts, shape);
        offset += share;
      }
    }
    if (offset != ranks[0].numel())
      fail(ErrorKind::corrupt, "{} values are left over", ranks[0].numel() - offset);
  }

  const Folder& folder_;
  OpenContext& context_;
  Tree& tree_;
  std::int64_t stage_ = 0;
  const Value* paddings_ = nullptr;
  std::vector<std::vector<TensorPtr>> groups_;  // For each rank.
  std::vector<const Value*> models_;            // For each rank in stage 3, and else one.
  Dict weights_;
  std::map<std::string, std::size_t> positions_;
};

bool has_zero_files(const Folder& folder) {
  return std::ranges::any_of(folder.list(), [](const std::string& name) {
    return name.ends_with(kOptimizerFile) && name.find("zero_pp_rank_") != std::string::npos;
  });
}

}  // namespace

const Value* read_zero(const Folder& folder, OpenContext& context) {
  if (has_zero_files(folder)) return ZeroReader(folder, context).read();
  if (!folder.has("latest") || folder.has_folder("latest")) return nullptr;
  const SourcePtr latest = folder.open("latest");
  std::string tag = read_string(*latest, 0, std::min<std::uint64_t>(latest->size(), 255));
  tag.erase(tag.find_last_not_of(" \r\n") + 1);
  if (!is_within_folder(tag) || !folder.has_folder(tag)) return nullptr;
  const Folder inner = folder.folder(tag);
  return has_zero_files(inner) ? ZeroReader(inner, context).read() : nullptr;
}

}  // namespace statedict::detail
