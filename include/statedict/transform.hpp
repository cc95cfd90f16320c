// Steps that change a checkpoint on its way from source to destination.
// All but `apply` and `combine` work on the bytes as they stream by.
#pragma once

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "statedict/checkpoint.hpp"
#include "statedict/detail/type_id.hpp"
#include "statedict/strings.hpp"
#include "statedict/tensor.hpp"

namespace statedict {

namespace detail {
struct Rule;
/// The type that `field_of<T>` stands for. A bridge maps a handle to what it points at.
template <class T>
struct OwnerType {
  using type = T;
};
}  // namespace detail

/// Chooses the tensors that a transform changes: an unanchored RE2 pattern, or `field_of`.
/// A selector that matches nothing makes the operation fail, because a typing slip would otherwise
/// leave square matrices wrong in silence. Only a `field_of` may, if the model has no struct of its
/// type or the file no tensor for its field.
class Selector {
 public:
  /// From a pattern.
  Selector(std::string pattern) : text_(std::move(pattern)) {}
  /// From a pattern.
  Selector(const char* pattern) : text_(pattern) {}

 private:
  friend struct detail::Rule;
  template <class Owner>
  friend Selector field_of(std::string name);

  std::string text_;
  std::optional<detail::TypeId> owner_;
};

/// Selects the tensor `name` within each struct of type `Owner` in the model. The new names that a
/// transform gives are then relative to that struct too. A `Checkpoint` has no such types, so a
/// save fails if the rule could only have been meant for one.
template <class Owner>
Selector field_of(std::string name) {
  Selector selector(std::move(name));
  selector.owner_ = detail::type_id<typename detail::OwnerType<Owner>::type>();
  return selector;
}

/// One step, made by a function of `statedict::transform`. It is immutable, and copies share it.
class Transform {
 private:
  friend struct detail::Rule;
  explicit Transform(std::shared_ptr<const detail::Rule> rule) : rule_(std::move(rule)) {}

  std::shared_ptr<const detail::Rule> rule_;
};

namespace detail {
STATEDICT_API Transform rename_field(Selector field, std::string in_file);
STATEDICT_API Transform set_text(std::string key, std::string_view text);
}  // namespace detail

/// What the transforms make of `checkpoint`, in order, with its config and files kept true. Like
/// any checkpoint it is unread, except that `apply` and `combine` run now. Throws `Error`.
[[nodiscard]] STATEDICT_API Checkpoint transformed(const Checkpoint& checkpoint,
                                                   const std::vector<Transform>& transforms);

/// For `transform::fold_batch_norm`.
struct BatchNormOptions {
  /// The norm's. Unset, it is the one that a pickled module records, or else 1e-5 if the variances
  /// are so large that it hardly matters.
  std::optional<double> eps = {};
  /// The layers are transposed convolutions, whose weights are [inputs, outputs / groups, ...]. A
  /// pickled module's class tells that by itself.
  bool transposed = false;
};

/// Axes may be negative, as in Python. A rule that does not suit a tensor makes the operation throw
/// `ErrorKind::mismatch`. New names replace the pattern's match, as in `Remap`.
namespace transform {

/// Keeps the names that match one of the patterns.
STATEDICT_API Transform include(Strings patterns);
/// Drops the names that match one of the patterns.
STATEDICT_API Transform exclude(Strings patterns);
/// Replaces each match in every name, as a rule of `Remap` does.
STATEDICT_API Transform remap(std::string pattern, std::string to);

/// Swaps two axes, by default the last two.
STATEDICT_API Transform transpose(Selector tensors, std::int64_t axis0 = -2,
                                  std::int64_t axis1 = -1);
/// Axis `i` of the result is axis `order[i]` of the source.
STATEDICT_API Transform permute(Selector tensors, Shape order);
/// One extent may be -1.
STATEDICT_API Transform reshape(Selector tensors, Shape shape);
/// Repeats each axis of extent 1 as often as `shape`, which has the same rank, says.
STATEDICT_API Transform expand(Selector tensors, Shape shape);
/// Keeps [begin, end) of an axis, every `step`th.
STATEDICT_API Transform slice(Selector tensors, std::int64_t axis, std::int64_t begin,
                              std::int64_t end, std::int64_t step = 1);
/// Adds zeros at the two ends of an axis.
STATEDICT_API Transform pad(Selector tensors, std::int64_t axis, std::int64_t before,
                            std::int64_t after = 0);
/// Views an axis, from `begin` on, as four `parts`, and swaps the middle two. One may be -1.
/// `{heads, 2, -1, 1}` interleaves the two halves of each head, as rotary embeddings may want.
STATEDICT_API Transform regroup(Selector tensors, std::int64_t axis, Shape parts,
                                std::int64_t begin = 0);
/// Keeps one rank's part of an axis, cut as `torch.chunk` cuts it: the last parts may be short or
/// empty.
STATEDICT_API Transform shard(Selector tensors, std::int64_t axis, std::int64_t rank,
                              std::int64_t ranks);
/// Cuts each tensor into one part per name: equal parts, unless `sizes` gives their extents.
STATEDICT_API Transform split(Selector tensors, Strings into, std::int64_t axis = 0,
                              Shape sizes = {});
/// Joins each selected tensor and the `others` that follow it into one. Floats of different types
/// join only under a `precision`. `shares` gives the ratio of the parts' extents, such as {4, 1,
/// 1}, which a recipe needs to undo it.
STATEDICT_API Transform concatenate(Selector first, Strings others, std::string into,
                                    std::int64_t axis = 0, Shape shares = {});
/// Gives each tensor a second name too, under which later steps may change it.
STATEDICT_API Transform copy(std::string tensors, std::string into);
/// Joins the tensors that get one name along a new axis. Their names differ in one number, which
/// counts from 0: `stack("experts\\.\\d+\\.", "experts.")`.
STATEDICT_API Transform stack(std::string tensors, std::string into, std::int64_t axis = 0);
/// Makes a tensor of each index of an axis. `{}` in `into` stands for the index.
STATEDICT_API Transform unstack(std::string tensors, std::string into, std::int64_t axis = 0);
/// Adds a number to each element.
STATEDICT_API Transform add(Selector tensors, double value);
/// Gives `factor` times e to the power of each element.
STATEDICT_API Transform exp(Selector tensors, double factor = 1);
/// Rounds floating-point tensors. It spares what rounding would ruin, such as an optimizer's state,
/// unless the pattern selects nothing else, and it never changes codes or their scales.
STATEDICT_API Transform cast(std::string tensors, DType dtype);
/// Gives a quantized model's weights as float32, with the names, shapes and orientation that they
/// have in the unquantized one. Other tensors stay as they are.
STATEDICT_API Transform dequantize();
/// Replaces the two tensors of each weight norm, in either of PyTorch's spellings, with the weight
/// that they stand for. `weights` selects by the name of the result.
STATEDICT_API Transform fold_weight_norm(Selector weights = "");
/// Replaces each tensor with what `function` makes of it. It runs on the calling thread before any
/// field is written, once for tensors that are tied, and its results are held until the operation
/// ends.
STATEDICT_API Transform apply(Selector tensors, std::function<Tensor(Tensor)> function);
/// Encodes each tensor in the blocks of a GGUF `type`: "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1",
/// or "Q2_K" to "Q6_K".
/// Only GGUF can save the result. A load gives the rounded values, or to `blocks` the blocks.
///
/// The type "int8" is symmetric, and adds the float32 `NAME_scale` of shape [rows, 1, ...], which
/// `precision` spares.
STATEDICT_API Transform quantize(Selector tensors, const std::string& type);
/// Like `apply`, for several tensors: `function` gets each selected tensor and its `others`, and
/// returns one for each of the `outputs`, which replace them all.
STATEDICT_API Transform combine(Selector first, Strings others, Strings outputs,
                                std::function<std::vector<Tensor>(std::vector<Tensor>)> function);
/// Folds into each convolution or linear layer the batch norm that follows it. `layers` selects by
/// a module's name, without ".weight", and `norm` replaces the match to give the norm's. The layer
/// gets a bias, and the norm's tensors are removed.
STATEDICT_API Transform fold_batch_norm(Selector layers, std::string norm,
                                        const BatchNormOptions& options = {});
/// Adds a LoRA or DoRA to the weights that it was trained for, `scale` times as strongly. `adapter`
/// is a folder of PEFT's or MLX's, or a file of diffusers' or kohya's. It is opened now. Throws
/// `Error`.
STATEDICT_API Transform merge_lora(const std::filesystem::path& adapter, double scale = 1);
/// The same for an adapter that was opened from any store.
STATEDICT_API Transform merge_lora(const Checkpoint& adapter, double scale = 1);

/// Sets a key of a safetensors or GGUF header. In GGUF it gets the type that `key` ends in, as in
/// "KEY:u32", or else the one that it had, its standard one, or the value's own. Text is parsed as
/// that type. The type "none" removes the key.
STATEDICT_API Transform set_metadata(std::string key, const Strings& value);
/// A number as a tensor of rank 0, or a list as one of rank 1.
STATEDICT_API Transform set_metadata(std::string key, const Tensor& value);
/// Text.
template <std::convertible_to<std::string_view> Text>
Transform set_metadata(std::string key, const Text& value) {
  return detail::set_text(std::move(key), value);
}
/// A number.
template <Element T>
Transform set_metadata(std::string key, T value) {
  Tensor number(detail::dtype_of<T>, {});
  number.values<T>()[0] = value;
  return set_metadata(std::move(key), number);
}
/// A list of numbers.
template <Element T>
Transform set_metadata(std::string key, const std::vector<T>& value) {
  Tensor list(detail::dtype_of<T>, {static_cast<std::int64_t>(value.size())});
  std::copy(value.begin(), value.end(), list.values<T>().begin());
  return set_metadata(std::move(key), list);
}
/// Copies every key of another file's header, over those of the same names.
STATEDICT_API Transform metadata_from(const Checkpoint& source);

/// Says that `field` of each `Owner` is called `in_file` in files, on load and on save alike.
template <class Owner>
// NOLINTNEXTLINE(performance-unnecessary-value-param): it is moved, in a dependent call.
Transform rename(std::string field, std::string in_file) {
  return detail::rename_field(field_of<Owner>(std::move(field)), std::move(in_file));
}

}  // namespace transform
}  // namespace statedict
