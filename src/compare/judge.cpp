#include "compare/judge.hpp"

#include <algorithm>
#include <cmath>
#include <map>
#include <mutex>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "tree/repr.hpp"

namespace statedict::detail {
namespace {

using Kind = Difference::Kind;

std::string value_text(const Value* value) {
  if (value == nullptr) return {};
  const auto* node = value->get<TensorValue>();
  if (node == nullptr) return repr(*value, 60);
  const Extents shape = node->tensor->shape;
  return fmt::format("{} {}", to_string(node->tensor->dtype),
                     shape_text(shape.first(std::min(shape.size(), kMaxRank))));
}

// Null where `as_tensor` would round an integer of more than 64 bits.
TensorPtr exact_tensor(const Value& value) {
  TensorPtr tensor = as_tensor(value);
  if (!tensor || tensor->dtype != DType::float64) return tensor;
  const auto* list = value.get<Sequence>();
  const bool rounded =
      value.is<BigInteger>() ||
      (list != nullptr && std::ranges::any_of(list->items, &Value::is<BigInteger>));
  return rounded ? nullptr : tensor;
}

// For leaves that are no tensors, which nest no deeper than a list of numbers.
bool same_plain(const Value& a, const Value& b) {
  if (a.data.index() != b.data.index()) return false;
  if (a.is<String>()) return *a.get<String>() == *b.get<String>();
  if (a.is<Bytes>()) return a.get<Bytes>()->data == b.get<Bytes>()->data;
  if (a.is<BigInteger>()) return a.get<BigInteger>()->bytes == b.get<BigInteger>()->bytes;
  if (!a.is<Sequence>()) return repr(a) == repr(b);
  return std::ranges::equal(a.get<Sequence>()->items, b.get<Sequence>()->items,
                            [](const Value* x, const Value* y) { return same_plain(*x, *y); });
}

// Whether `few` is `many` with neighbouring axes merged, leaving aside axes of extent 1.
bool merges(Extents few, Extents many) {
  std::size_t next = 0;
  for (const std::int64_t extent : few) {
    std::int64_t product = 1;
    while (product < extent && next < many.size()) product *= many[next++];
    if (product != extent) return false;
  }
  return numel(many.subspan(next)) == 1;
}

TensorPtr expanded(const LazyTensor& tensor, const Shape& shape) {
  Shape aligned(shape.size() - tensor.shape.size(), 1);
  aligned.insert(aligned.end(), tensor.shape.begin(), tensor.shape.end());
  return shared(detail::broadcast(reshape(tensor, aligned), shape));
}

Bounds default_bounds(DType dtype) {
  switch (component_type(dtype)) {
    case DType::float16:
      return {1e-3, 1e-5};
    case DType::bfloat16:
      return {1.6e-2, 1e-5};
    case DType::float32:
      return {1.3e-6, 1e-5};
    case DType::float64:
      return {1e-7, 1e-7};
    default:
      return {};
  }
}

bool comparable(DType a, DType b) {
  return a == b || (category(a) != Category::opaque && category(b) != Category::opaque);
}

Difference::Extreme extreme_of(const Tally::Peak& peak, const Pair& pair) {
  if (peak.error == 0) return {};
  const Dims& shape = pair.expected->shape;
  Shape index(shape.size());
  std::int64_t rest = peak.index;
  for (std::size_t axis = shape.size(); axis-- > 0; rest /= shape[axis]) {
    index[axis] = rest % shape[axis];
  }
  return {peak.error, std::move(index), element_text(peak.actual.data(), pair.actual->dtype),
          element_text(peak.expected.data(), pair.expected->dtype)};
}

// Token ids and masks are no approximations. Eight bits may be quantized values.
bool is_judged_by_norm(const Pair& pair) {
  const DType dtype = pair.expected->dtype;
  return pair.bounds.norm >= 0 &&
         (is_floating(component_type(dtype)) || dtype == DType::int8 || dtype == DType::uint8);
}

void judge_norm(Pair& pair) {
  const Tally& tally = pair.tally;
  Difference& difference = pair.difference;
  if (tally.nan + tally.infinite == 0 && category(pair.expected->dtype) != Category::opaque) {
    difference.error = tally.sums.dd == 0 ? 0 : std::sqrt(tally.sums.dd / tally.sums.ee);
    if (std::isnan(difference.error)) difference.error = HUGE_VAL;  // The sums have overflowed.
  } else if (difference.kind == Kind::none) {
    difference.error = 0;
  }
  if (pair.blocks) {
    difference.block_type = pair.blocks->type->name;
    if (difference.kind == Kind::none && pair.blocks->is_scaled(tally.sums, pair.actual->numel())) {
      difference.kind = Kind::values;
      difference.mismatches = difference.elements;
    }
    pair.bounds.norm = pair.blocks->step();
  } else if (is_judged_by_norm(pair)) {
    difference.norm = pair.bounds.norm;
    difference.kind = difference.error <= pair.bounds.norm ? Kind::none : Kind::values;
    if (difference.kind == Kind::none) difference.mismatches = 0;
  } else {
    return;
  }
  // For the diagnosis, an element is close if noise of that norm could account for it.
  constexpr double kDeviations = 5;
  const double typical =
      std::sqrt(tally.sums.ee / static_cast<double>(std::max<std::uint64_t>(tally.finite, 1)));
  pair.bounds.rtol = std::max(pair.bounds.rtol, pair.bounds.norm);
  pair.bounds.atol = std::max(pair.bounds.atol, kDeviations * pair.bounds.norm * typical);
}

void conclude(Pair& pair) {
  Difference& difference = pair.difference;
  difference.error = HUGE_VAL;
  if (!comparable(pair.actual->dtype, pair.expected->dtype)) {
    difference.kind = Kind::type;
  } else if (pair.actual->shape != pair.expected->shape) {
    difference.kind = Kind::shape;
  } else {
    difference.kind = pair.tally.mismatches > 0 ? Kind::values : Kind::none;
    difference.elements = static_cast<std::uint64_t>(pair.expected->numel());
    difference.mismatches = pair.tally.mismatches;
    difference.rtol = pair.bounds.rtol;
    difference.atol = pair.bounds.atol;
    difference.absolute = extreme_of(pair.tally.absolute, pair);
    difference.relative = extreme_of(pair.tally.relative, pair);
    judge_norm(pair);
  }
}

void tally_pairs(std::span<Pair* const> pairs, const TransferOptions& options) {
  // Chunks end in any order. Each waits for those before it, so that sums round the same way.
  std::mutex mutex;
  std::map<std::pair<const Pair*, std::int64_t>, std::pair<std::int64_t, Tally>> waiting;
  std::vector<std::int64_t> added(pairs.size());

  Transfer transfer(options);
  for (std::size_t i = 0; i < pairs.size(); ++i) {
    Pair& pair = *pairs[i];
    const std::string& name = pair.difference.name;
    // Equal counts in different shapes are measured too, for the diagnosis.
    if (pair.actual->numel() != pair.expected->numel() ||
        !comparable(pair.actual->dtype, pair.expected->dtype)) {
      for (const TensorPtr& side : {pair.actual, pair.expected}) {
        if (side->failure) transfer.check(name, side);
      }
      continue;
    }
    std::int64_t& next = added[i];
    const auto consume = [&](const Chunk& actual, const Chunk& expected) {
      const Measure measure{pair.actual->dtype, pair.expected->dtype, pair.bounds};
      Tally tally = measure(actual, expected);
      if (pair.blocks)
        tally.mismatches =
            pair.blocks->count_misfits(*pair.actual, actual, *pair.expected, expected);
      const std::lock_guard lock(mutex);
      waiting[{&pair, actual.first}] = {actual.count, tally};
      while (const auto ready = waiting.extract({&pair, next})) {
        next += ready.mapped().first;
        pair.tally += ready.mapped().second;
      }
    };
    transfer.stream_pair(name, pair.actual, pair.expected, consume);
  }
  transfer.run();
}

// Values far below a default `atol` would be close to anything as small, so it is at most a share
// of their root mean square. Returns whether the pair's mismatches must be counted again.
bool shrink_atol(Pair& pair) {
  constexpr double kShare = 1e-2;
  constexpr double kSmallestHalf = 0x1p-24;
  const Tally& tally = pair.tally;
  if (!pair.bounds.atol_may_shrink || tally.absolute.error == 0 || tally.finite == 0) return false;
  const double typical = std::sqrt(tally.sums.ee / static_cast<double>(tally.finite));
  double atol = kShare * typical;
  // Small float16 values lie that far apart, which is rounding as long as a digit is left.
  if (pair.actual->dtype == DType::float16 || pair.expected->dtype == DType::float16)
    atol = std::max(atol, std::min(kSmallestHalf, typical / 10));
  if (!(atol < pair.bounds.atol)) return false;
  pair.bounds.atol = atol;
  return tally.absolute.error > atol && tally.relative.error > pair.bounds.rtol;
}

}  // namespace

Pair::Pair(std::string name, const Value* actual_value, const Value* expected_value) {
  difference.name = std::move(name);
  difference.actual = value_text(actual_value);
  difference.expected = value_text(expected_value);
  if (actual_value == nullptr || expected_value == nullptr) {
    difference.kind = actual_value == nullptr ? Kind::only_expected : Kind::only_actual;
    difference.error = HUGE_VAL;
    return;
  }
  actual = exact_tensor(*actual_value);
  expected = exact_tensor(*expected_value);
  if (actual && expected) return;
  actual = expected = nullptr;
  if (actual_value->is<TensorValue>() || expected_value->is<TensorValue>()) {
    difference.kind = Kind::type;
  } else if (!same_plain(*actual_value, *expected_value)) {
    difference.kind = Kind::values;
  }
  if (difference.kind != Kind::none) difference.error = HUGE_VAL;
}

void Pair::fit_merged_axes(bool at_equal_rank) {
  if (!actual || actual->failure || expected->failure) return;
  const Dims& a = actual->shape;
  const Dims& e = expected->shape;
  if ((at_equal_rank || a.size() != e.size()) && a != e && (merges(a, e) || merges(e, a))) {
    actual = std::make_shared<LazyTensor>(reshape(*actual, e));
  }
}

void Pair::broadcast() {
  if (!actual || actual->failure || expected->failure || actual->shape == expected->shape) return;
  const bool longer = actual->shape.size() > expected->shape.size();
  Shape shape = longer ? actual->shape : expected->shape;
  const Dims& other = longer ? expected->shape : actual->shape;
  for (std::size_t i = 0; i < other.size(); ++i) {
    std::int64_t& extent = shape[shape.size() - other.size() + i];
    if (extent != 1 && other[i] != 1 && extent != other[i]) return;
    if (extent == 1) extent = other[i];
  }
  // An output that was left empty must not pass for any one number.
  if (checked_numel(shape).value_or(0) == 0) return;
  actual = expanded(*actual, shape);
  expected = expanded(*expected, shape);
}

Bounds bounds_of(const Tolerance& tolerance, const Bounds& defaults) {
  const Bounds bounds{tolerance.rtol.value_or(defaults.rtol),
                      tolerance.atol.value_or(defaults.atol), tolerance.equal_nan,
                      tolerance.norm.value_or(-1),
                      defaults.atol_may_shrink && !tolerance.atol && !tolerance.norm};
  for (const auto& [name, bound] : {std::pair("rtol", bounds.rtol),
                                    {"atol", bounds.atol},
                                    {"norm", tolerance.norm.value_or(0)}}) {
    if (bound >= 0 && std::isfinite(bound)) continue;
    fail(ErrorKind::invalid_argument, "{} is {}; it must be finite and not negative", name, bound);
  }
  return bounds;
}

Bounds default_bounds(DType actual, DType expected) {
  const Bounds a = default_bounds(actual);
  const Bounds b = default_bounds(expected);
  return {
      .rtol = std::max(a.rtol, b.rtol), .atol = std::max(a.atol, b.atol), .atol_may_shrink = true};
}

bool all_close(std::string_view name, TensorPtr a, TensorPtr b, const Bounds& bounds,
               unsigned threads, Adjust adjust) {
  struct Refuted {};
  const Measure measure{a->dtype, b->dtype, bounds, std::move(adjust)};
  Transfer transfer({.verify_checksums = false, .threads = threads});
  transfer.stream_pair(name, std::move(a), std::move(b),
                       [&](const Chunk& first, const Chunk& second) {
                         if (measure(first, second).mismatches > 0) throw Refuted();
                       });
  try {
    transfer.run();
  } catch (const Refuted&) {
    return false;
  }
  return true;
}

void judge(std::span<Pair> pairs, const TransferOptions& options) {
  std::vector<Pair*> pending;
  for (Pair& pair : pairs) {
    if (pair.actual) pending.push_back(&pair);
  }
  tally_pairs(pending, options);
  // The size of a tensor's values is known only now, so the few that it matters to are read again.
  std::erase_if(pending, [](Pair* pair) { return pair->blocks || !shrink_atol(*pair); });
  for (Pair* const pair : pending) pair->tally = {};
  if (!pending.empty())
    tally_pairs(pending, {.verify_checksums = false, .threads = options.threads});
  for (Pair& pair : pairs) {
    if (pair.actual) conclude(pair);
  }
}

}  // namespace statedict::detail
