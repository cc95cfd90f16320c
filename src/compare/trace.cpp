#include "statedict/trace.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <ranges>

#include "base/fail.hpp"
#include "base/nearest.hpp"
#include "base/text.hpp"
#include "compare/diagnose.hpp"
#include "compare/locate.hpp"
#include "model/describe.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"
#include "tree/names.hpp"
#include "tree/subtree.hpp"

namespace statedict {
namespace {

using namespace detail;

// A recording is a dict in execution order, whose keys are a call's name and one of these.
constexpr std::string_view kInput = ":input";
constexpr std::string_view kOutput = ":output";

struct Address {
  std::string call;
  std::string_view side;
  std::string_view part;
};

// "fc1", "fc1:input" or "lstm:output.1.0".
Address parse_address(std::string_view text) {
  for (const std::string_view side : {kOutput, kInput}) {
    const std::size_t at = text.rfind(side);
    if (at == std::string_view::npos) continue;
    const std::string_view rest = text.substr(at + side.size());
    if (!rest.empty() && rest[0] != '.') continue;
    return {std::string(text.substr(0, at)), side, rest.substr(rest.empty() ? 0 : 1)};
  }
  return {std::string(text), kOutput, {}};
}

// The error that a correct port may build up, as a share of a typical element.
double allowance(DType dtype) {
  if (!is_floating(component_type(dtype))) return 0;
  switch (component_type(dtype)) {
    case DType::float64:
      return 1e-7;
    case DType::float32:
      return 1e-4;
    case DType::float16:
      return 1e-2;
    default:
      return 5e-2;
  }
}

// The root mean square of a sample, without its zeros. Masked elements such as -1e9 would let
// anything pass, so huge ones are left out too, where a gap sets them apart from the rest.
double typical_magnitude(const std::string& name, const LazyTensor& tensor) {
  constexpr std::int64_t kSamples = 4096;
  constexpr double kLeastMasked = 5e3;  // The mildest of the usual masks adds -1e4.
  constexpr double kGap = 10;
  if (tensor.numel() == 0 || tensor.failure || category(tensor.dtype) == Category::opaque) return 0;
  const auto sample = std::make_shared<LazyTensor>(
      slice(reshape(tensor, {-1}), 0, 0, tensor.numel(), tensor.numel() / kSamples | 1));
  const DType wide = is_complex(tensor.dtype) ? DType::complex128 : DType::float64;
  const Tensor values = read_tensor(name, sample, wide, {.verify_checksums = false});
  const std::span numbers(static_cast<const double*>(values.data()),
                          values.nbytes() / sizeof(double));
  const auto size_below = [&](double limit) {
    long double squares = 0;
    std::size_t count = 0;
    for (const long double number : numbers) {
      if (number == 0 || !(std::abs(number) < limit)) continue;
      squares += number * number;
      ++count;
    }
    return count == 0 ? 0 : static_cast<double>(std::sqrt(squares / count));
  };
  const double modest = size_below(kLeastMasked);
  if (modest > 0 && modest * kGap < kLeastMasked) return modest;
  return size_below(std::numeric_limits<double>::infinity());
}

Bounds trace_bounds(const Pair& pair, const Tolerance& tolerance) {
  const DType recorded = pair.expected->dtype;
  // Token ids must be exact, even if the port holds them as floats.
  const double rtol = tolerance.rtol.value_or(
      is_integral(recorded) ? 0 : std::max(allowance(pair.actual->dtype), allowance(recorded)));
  if (tolerance.atol || rtol == 0) return bounds_of(tolerance, {rtol, 0});
  return bounds_of(tolerance,
                   {rtol, rtol * typical_magnitude(pair.difference.name, *pair.expected)});
}

const Value& root_of(const Checkpoint& checkpoint) { return *Internal::subtree(checkpoint).root; }

// The first tensor in a tuple or dict, and anything else as it is.
Checkpoint first_tensor(const Checkpoint& value) {
  if (!is_container(root_of(value)) || value.entries().empty()) return value;
  return value[value.entries()[0].name()];
}

// Merges leading axes, or adds some of extent 1, until the tensor has this rank.
Checkpoint with_rank(const Checkpoint& value, std::size_t rank) {
  const auto* node = root_of(value).get<TensorValue>();
  if (node == nullptr || node->tensor->failure || rank == 0) return value;
  Shape shape = node->tensor->shape;
  for (; shape.size() > rank; shape.erase(shape.begin())) shape[1] *= shape[0];
  shape.insert(shape.begin(), rank - shape.size(), 1);
  const Subtree& subtree = Internal::subtree(value);
  const std::shared_ptr<Tree> tree = Tree::derived_from(subtree.tree);
  return Internal::checkpoint(tree, tree->add(reshape(*node->tensor, shape)), subtree.path);
}

}  // namespace

struct Trace::State {
  State(Checkpoint source, const Tolerance& defaults)
      : recording(std::move(source)), tolerance(defaults), slots(children(root_of(recording))) {
    bounds_of(tolerance, {});
    const auto is_slot = [](const Child& slot) {
      return slot.segment.ends_with(kInput) || slot.segment.ends_with(kOutput);
    };
    if (slots.empty() || !std::ranges::all_of(slots, is_slot)) {
      fail(ErrorKind::unsupported,
           "{} is no recording of layers; make one in Python with statedict.record, or use "
           "sd::compare",
           Internal::subtree(recording).description());
    }
    for (std::size_t i = 0; i < slots.size(); ++i) positions.emplace(slots[i].segment, i);
  }

  [[nodiscard]] std::size_t position_of(std::string_view call, std::string_view side) const {
    if (call.ends_with("#1")) call.remove_suffix(2);
    const auto found = positions.find(std::string(call).append(side));
    if (found != positions.end()) return found->second;
    std::vector<std::string_view> calls;
    for (const Child& slot : slots) {
      const std::string_view key = slot.segment;
      if (key.ends_with(side)) calls.push_back(key.substr(0, key.size() - side.size()));
    }
    const std::optional<std::string_view> nearest = nearest_name(call, calls);
    fail(ErrorKind::not_found, "{} has no {} of a layer '{}'; {}",
         Internal::subtree(recording).description(), side.substr(1), printable(call),
         nearest ? "did you mean " + printable(*nearest) + "?"
                 : "statedict inspect lists the layers, and tap() records what no module returns");
  }

  // Goes round a reused layer's calls, so that a second forward pass starts over.
  std::size_t next_position(const Address& address) {
    const std::size_t first = position_of(address.call, address.side);
    std::size_t& turn = turns[fmt::format("{}{}.{}", address.call, address.side, address.part)];
    const auto later = positions.find(fmt::format("{}#{}{}", address.call, ++turn, address.side));
    if (later != positions.end()) return later->second;
    turn = 1;
    return first;
  }

  [[nodiscard]] Checkpoint value_at(std::size_t position, std::string_view part) const {
    const Child& slot = slots[position];
    return Internal::checkpoint(Internal::subtree(recording).tree, slot.value, slot.segment)[part];
  }

  // "fc1" for its output, and anything more particular in full.
  [[nodiscard]] std::string label(std::size_t position, std::string_view part) const {
    const std::string& key = slots[position].segment;
    if (!part.empty() || !key.ends_with(kOutput)) return join_name(key, part);
    return key.substr(0, key.size() - kOutput.size());
  }

  // Of several checks of one value the worst stays, so that no failure is forgotten.
  void note(std::size_t position, Pair& pair) {
    const auto rank = [](const TraceReport::Check& check) {
      return std::pair(check.difference.kind != Difference::Kind::none, check.error);
    };
    TraceReport::Check check{pair.difference.name, pair.difference.error, pair.difference};
    const auto [kept, is_new] = checks.try_emplace({position, check.layer}, check);
    if (!is_new && rank(check) > rank(kept->second)) kept->second = std::move(check);
  }

  // A port that fuses two layers, or leaves one out, has the value of a neighbour.
  void find_other_value(std::size_t position, Pair& pair) {
    constexpr std::size_t kReach = 40;
    constexpr int kMostSearches = 20;
    Difference& difference = pair.difference;
    if (difference.kind == Difference::Kind::none ||
        difference.diagnosis != Difference::Diagnosis::none || !pair.actual ||
        pair.actual->numel() < 2 || searches++ >= kMostSearches) {
      return;
    }
    // Outputs before inputs, and the nearest first. A step back wraps round, past the end.
    for (const std::string_view side : {kOutput, kInput}) {
      for (std::size_t step = 0; step <= 2 * kReach; ++step) {
        const std::size_t other = step % 2 == 1 ? position + (step + 1) / 2 : position - step / 2;
        if (other >= slots.size() || !slots[other].segment.ends_with(side)) continue;
        const Checkpoint value = value_at(other, {});
        for (const Entry& entry : value.entries() | std::views::take(kReach)) {
          const TensorPtr& tensor = Internal::tensor(entry);
          if (tensor->failure || tensor->numel() != pair.actual->numel() ||
              tensor->dtype != pair.expected->dtype || are_tied(*tensor, *pair.expected) ||
              !all_close(difference.name, pair.actual, tensor, pair.bounds, 0)) {
            continue;
          }
          difference.diagnosis = Difference::Diagnosis::other_value;
          difference.explanation =
              "actual matches " +
              printable(join_name(slots[other].segment,
                                  is_container(root_of(value)) ? entry.name() : ""));
          return;
        }
      }
    }
  }

  Locator locator;
  int searches = 0;
  Checkpoint recording;
  Tolerance tolerance;
  std::vector<Child> slots;
  std::map<std::string, std::size_t> positions;
  std::map<std::string, std::size_t> turns;
  std::map<std::pair<std::size_t, std::string>, TraceReport::Check> checks;
};

Trace::Trace(const std::filesystem::path& recording, const Tolerance& tolerance)
    : Trace(open(recording), tolerance) {}
Trace::Trace(const Checkpoint& recording, const Tolerance& tolerance)
    : state_(std::make_unique<State>(recording, tolerance)) {}
Trace::Trace(Trace&&) noexcept = default;
Trace& Trace::operator=(Trace&&) noexcept = default;
Trace::~Trace() = default;

Checkpoint Trace::find(std::string_view layer, std::string_view side, std::string_view part) const {
  return state_->value_at(state_->position_of(layer, side), part);
}

void Trace::read(std::string_view layer, std::string_view side, std::string_view part,
                 const Field& into) const {
  Checkpoint value = find(layer, side, part);
  const FieldType& type = *into.type;
  if (is_leaf(type.kind)) value = first_tensor(value);
  if (type.kind == FieldKind::tensor && !type.dynamic) {
    value = with_rank(value, type.buffer(into.object).shape.size());
  }
  detail::load(into, value, {.top_level_key = "", .allow_unused = true});
}

bool Trace::check_field(std::string_view layer, const Field& actual,
                        const std::optional<Tolerance>& tolerance) {
  const Address address = parse_address(layer);
  const std::size_t position = state_->next_position(address);
  const Checkpoint recorded = state_->value_at(position, address.part);
  const Checkpoint given = describe(actual);
  const Names names =
      name_values(root_of(given), Internal::subtree(given).tree->limits, Leaves::all);

  std::vector<Pair> pairs;
  if (names.branches.empty()) {
    pairs.emplace_back(state_->label(position, address.part), &root_of(given),
                       &root_of(first_tensor(recorded)));
  }
  for (const Leaf& leaf : names.branches.empty() ? std::span<const Leaf>() : names.leaves) {
    pairs.emplace_back(state_->label(position, join_name(address.part, leaf.name)), leaf.value,
                       recorded.contains(leaf.name) ? &root_of(recorded[leaf.name]) : nullptr);
  }
  for (Pair& pair : pairs) {
    pair.fit_merged_axes(true);
    if (pair.actual) pair.bounds = trace_bounds(pair, tolerance.value_or(state_->tolerance));
  }
  judge(pairs, {});

  bool close = true;
  for (Pair& pair : pairs) {
    diagnose(pair, 0);
    state_->find_other_value(position, pair);
    state_->locator.locate(pair);
    state_->note(position, pair);
    close = close && pair.difference.kind == Difference::Kind::none;
  }
  return close;
}

TraceReport Trace::report() const {
  TraceReport report;
  std::vector<bool> checked(state_->slots.size());
  for (const auto& [place, check] : state_->checks) {
    checked[place.first] = true;
    report.checks.push_back(check);
    if (report.first_bad) continue;
    const bool good = check.difference.kind == Difference::Kind::none;
    (good ? report.last_good : report.first_bad) = check.layer;
  }
  for (std::size_t i = 0; i < checked.size(); ++i) {
    const std::string& key = state_->slots[i].segment;
    // Attention is recorded unasked, and a port need not have it as a step of its own.
    if (!checked[i] && key.ends_with(kOutput) &&
        key.find("scaled_dot_product_attention") == std::string::npos) {
      report.unchecked.push_back(state_->label(i, {}));
    }
  }
  report.passed = !report.checks.empty() && !report.first_bad;
  return report;
}

}  // namespace statedict
