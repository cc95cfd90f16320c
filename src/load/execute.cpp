#include "load/execute.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "load/report.hpp"
#include "load/shared_fields.hpp"
#include "load/states.hpp"
#include "tensor/dtype.hpp"
#include "transfer/fetch_plan.hpp"
#include "transfer/read.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

constexpr std::uint64_t kLargerThanCaches = std::uint64_t{128} << 20;

// How one assignment is carried out.
struct Step {
  struct Staging {
    std::shared_ptr<void> aside = {};  // What replaces the field, unless it is written itself.
    std::optional<Tensor> copy = {};   // For a field that cannot be written to directly.
  };

  Assignment* assignment;
  const TensorPtr* values;  // What is written: its tensor, unless overridden.
  Rare<Staging> staged = {};
  Transfer::Job job = Transfer::kNoJob;  // The one that converts the values, in the later pass.
  DType dtype = DType::float32;          // The destination's.
  bool rejected = false;                 // Its values do not fit the field's type.
  bool is_in_second_pass = false;

  Staging& staging() {
    if (!staged) staged = Staging{};
    return *staged;
  }
};

// An expanded tensor would keep one of the values that land on each of its elements.
void expect_distinct_elements(const Assignment& assignment) {
  const Buffer& buffer = assignment.buffer();
  for (std::size_t axis = 0; axis < buffer.strides.size(); ++axis) {
    if (buffer.strides[axis] != 0 || buffer.shape[axis] == 1) continue;
    fail(ErrorKind::invalid_argument, "{}: the field repeats its elements along axis {}; clone it",
         printable(assignment.name()), axis);
  }
}

// Whether a conversion on the way to a field of `dtype` may meet a value that is too large.
bool is_narrowed(const LazyTensor& tensor, DType dtype) {
  return may_overflow(tensor.dtype, dtype) ||
         std::ranges::any_of(tensor.pieces, [&](const Piece& piece) {
           return piece.dtype != tensor.dtype && may_overflow(piece.dtype, tensor.dtype);
         });
}

// `type` is null for a tensor that is stored as its values.
void name_blocks(Blocks& field, const BlockType* type) {
  field.type = type != nullptr ? type->name : "";
  field.shape = field.bytes.shape();
  if (type != nullptr) field.shape.back() = field.shape.back() / type->bytes * type->values;
}

class Execution {
 public:
  Execution(Match& match, const LoadOptions& options, LoadReport& report)
      : match_(match),
        options_(options),
        report_(report),
        first_({.verify_checksums = options.verify_checksums,
                .threads = options.threads,
                .progress = progress(false),
                .counts_overflow = true}),
        second_({options.verify_checksums && !options.all_or_nothing, options.threads,
                 progress(true)}) {}

  void run(std::span<const Override> overrides, const Checkpoint& root,
           const std::function<void()>& before_writing) {
    admit();
    std::vector<std::function<void()>> states;
    states.reserve(match_.states.size());
    for (const StateField& state : match_.states) {
      states.push_back(
          state.field.type->stage(state.field.object, subtree_for(state, root), options_));
    }
    prepare_all(overrides);
    first_.run();
    judge();
    if (before_writing) before_writing();

    // From here on the model changes.
    write_in_place();
    for (Step& step : steps_) commit(step);
    for (const auto& apply : states) apply();
    for (const Growth& growth : match_.growths) {
      growth.field.type->move(growth.field.object, growth.aside.get());
    }
    report_other_fields();
  }

 private:
  // Refuses unreadable and overlarge tensors before anything is allocated.
  void admit() {
    ReadBudget budget;
    for (const Assignment& assignment : match_.assignments) {
      if (!assignment.tensor()) continue;
      budget.admit(assignment.name(), *assignment.tensor());
      if (assignment.is_new_tensor) slabs_.expect(assignment.tensor()->nbytes());
    }
  }

  void prepare_all(std::span<const Override> overrides) {
    const std::size_t count = match_.assignments.size();
    steps_.reserve(count);
    report_.applied.reserve(count);
    first_.reserve(count);
    for (std::size_t i = 0; i < count; ++i) {
      Assignment& assignment = match_.assignments[i];
      const Override* const changed = overrides.empty() ? nullptr : &overrides[i];
      Step& step = steps_.emplace_back(
          Step{&assignment, changed && changed->values ? &changed->values : &assignment.tensor()});
      if (assignment.target == Target::text || (changed && changed->is_written)) continue;
      prepare(step);
      sharing_.add(assignment, step.dtype, first_);
    }
    for (const FieldOverlap& overlap : match_.overlaps) sharing_.add(overlap, first_);
  }

  // Queues the step's part of the first pass.
  void prepare(Step& step) {
    const Assignment& assignment = *step.assignment;
    step.dtype = assignment.takes_dtype ? (*step.values)->dtype : assignment.buffer().dtype;
    switch (assignment.target) {
      case Target::text:
        return;
      case Target::view:
        return prepare_view(step);
      case Target::resized:
        return prepare_resized(step);
      case Target::scattered:
        if (assignment.takes_shape) resize(step);
        return prepare_copy(step);
      case Target::in_place:
        return prepare_in_place(step);
    }
  }

  void prepare_view(Step& step) {
    std::optional<TensorView> mapped = map_tensor(**step.values);
    if (!mapped) return prepare_copy(step);
    step.staging().aside = std::make_shared<TensorView>(*std::move(mapped));
    first_.check(step.assignment->name(), *step.values);
  }

  void prepare_copy(Step& step) {
    Tensor& copy =
        step.staging().copy.emplace(Internal::uninitialized(step.dtype, (*step.values)->shape));
    step.job = first_.copy(step.assignment->name(), *step.values, buffer_of(copy));
  }

  void prepare_resized(Step& step) {
    const Assignment& assignment = *step.assignment;
    if (!assignment.is_new_tensor) {
      step.job = first_.copy(assignment.name(), *step.values, resize(step));
      return;
    }
    auto& tensor = as<Tensor>(replacement(step));
    try {
      tensor = Internal::uninitialized(step.dtype, (*step.values)->shape, &slabs_);
    } catch (const Error& error) {
      rethrow_in(printable(assignment.name()), error);
    }
    step.job = first_.copy(assignment.name(), *step.values, tensor.data(), step.dtype);
  }

  // An empty field itself, or what will replace it.
  void* replacement(Step& step) const {
    const Assignment& assignment = *step.assignment;
    const FieldType& type = *assignment.type;
    // A field that may be rejected over its range must stay as it is.
    if (assignment.is_aside && options_.validate && type.inherit == nullptr)
      return assignment.object;
    return (step.staging().aside = type.create()).get();
  }

  // Sizes that, and returns where its values go.
  Buffer resize(Step& step) const {
    const Assignment& assignment = *step.assignment;
    const FieldType& type = *assignment.type;
    void* const target = replacement(step);
    try {
      if (type.inherit != nullptr) type.inherit(target, assignment.object);
      type.resize(target, step.dtype, (*step.values)->shape);
      Buffer resized = type.buffer(target);
      step.dtype = resized.dtype;
      return resized;
    } catch (const Error& error) {
      rethrow_in(printable(assignment.name()), error);
    }
  }

  void prepare_in_place(Step& step) {
    const Assignment& assignment = *step.assignment;
    const LazyTensor& tensor = *assignment.tensor();
    if (tensor.pieces.empty()) return;
    // Throws now for a buffer that could not be written later.
    if (assignment.buffer().data == nullptr || !assignment.buffer().strides.empty())
      lazy_tensor(assignment.buffer());
    expect_distinct_elements(assignment);
    if (needs_range_check(tensor.dtype, step.dtype) ||
        (options_.all_or_nothing && is_narrowed(tensor, step.dtype))) {
      step.job =
          first_.stream(assignment.name(), assignment.tensor(), step.dtype, [](const Chunk&) {});
      // A check is what keeps remote bytes for the second pass.
      if (may_be_remote(tensor)) first_.check(assignment.name(), assignment.tensor());
    } else if (options_.all_or_nothing || assignment.twin() != nullptr) {
      first_.check(assignment.name(), assignment.tensor());
    }
    if (assignment.twin() != nullptr) return;
    if (in_place_.empty()) in_place_.reserve(steps_.capacity());
    in_place_.push_back(&step);
    in_place_bytes_ += tensor.numel() * element_size(step.dtype);
  }

  // Finds the problems that only the bytes could show.
  void judge() {
    std::vector<Problem> problems = sharing_.problems();
    if (!problems.empty()) fail_with(ErrorKind::mismatch, problems);
    for (Step& step : steps_) {
      const Losses losses = first_.losses(step.job);
      if (losses.inexact == 0 && losses.overflowed == 0) continue;
      step.rejected = true;
      const Assignment& assignment = *step.assignment;
      const DType from = assignment.tensor()->dtype;
      const std::string name(assignment.name());
      if (losses.inexact > 0) {
        problems.push_back({name, inexact_text(losses.inexact, from, step.dtype)});
        continue;
      }
      report_.overflowed[name] = losses.overflowed;
      problems.push_back(
          {name, fmt::format("{} would overflow {}; use a type with more range",
                             count_text(losses.overflowed, "value"),
                             to_string(may_overflow(from, step.dtype) ? step.dtype : from))});
    }
    const bool fills_nothing = problems.size() == steps_.size() && match_.states.empty();
    if (!problems.empty() && (options_.validate || fills_nothing)) {
      fail_with(ErrorKind::range, problems);
    }
    for (const Problem& problem : problems)
      report_.errors.push_back(problem.name + ": " + problem.text);
  }

  void write_in_place() {
    second_.reserve(in_place_.size());
    if (in_place_bytes_ > kLargerThanCaches) second_.write_past_cache();
    for (const Step& step : steps_) {
      const Assignment& field = *step.assignment;
      if (field.type->touch != nullptr && !step.rejected) field.type->touch(field.object);
    }
    for (Step* step : in_place_) {
      Assignment& assignment = *step->assignment;
      if (step->rejected) continue;
      step->job =
          second_.copy(assignment.name(), *step->values, std::move(assignment.details().memory));
      step->is_in_second_pass = true;
    }
    constexpr std::string_view kPartial = "the model is partly written";
    try {
      second_.run();
    } catch (const Error& error) {
      fail(error.kind(), "{}; {}", error.what(), kPartial);
    } catch (const std::bad_alloc&) {
      fail(ErrorKind::limit, "out of memory; {}", kPartial);
    }
  }

  void commit(Step& step) {
    if (step.rejected) return;
    const Assignment& assignment = *step.assignment;
    const FieldType& type = *assignment.type;
    void* const object = assignment.object;
    if (assignment.target == Target::text) {
      as<std::string>(object) = *text_or_bytes(*assignment.item->leaf->value);
    } else if (assignment.target == Target::view) {
      Blocks* const blocks = as_blocks({object, &type});
      auto& [aside, copy] = step.staging();
      (blocks != nullptr ? blocks->bytes : as<TensorView>(object)) =
          copy ? TensorView(*std::move(copy)) : as<TensorView>(aside.get());
      if (blocks != nullptr)
        name_blocks(*blocks, assignment.rare ? assignment.rare->blocks : nullptr);
    } else if (step.staged) {
      const auto& [aside, copy] = *step.staged;
      if (aside) type.move(object, aside.get());
      if (copy) type.scatter(object, copy->data());
    }
    const Losses losses = (step.is_in_second_pass ? second_ : first_).losses(step.job);
    const std::string& name = report_.applied.emplace_back(assignment.name());
    if (losses.underflowed > 0) report_.underflowed[name] = losses.underflowed;
  }

  void report_other_fields() {
    for (NamedField& state : match_.states) report_.applied.push_back(std::move(state.name));
    for (auto& [name, twin] : match_.tied) {
      if (steps_[static_cast<std::size_t>(twin - match_.assignments.data())].rejected) {
        report_.errors.push_back(
            fmt::format("{}: it shares its memory with {}", name, twin->name()));
      } else {
        report_.applied.push_back(std::move(name));
      }
    }
  }

  // Reports the two passes as one.
  Progress progress(bool second) {
    if (!options_.progress) return {};
    return [this, second](std::uint64_t done, std::uint64_t total) {
      if (!second) {
        first_bytes_ = total;
        return options_.progress(done, total + in_place_bytes_);
      }
      if (cancelled_ || in_place_bytes_ == 0) return;
      try {
        options_.progress(first_bytes_ + (done == total ? in_place_bytes_ : done),
                          first_bytes_ + in_place_bytes_);
      } catch (...) {
        cancelled_ = true;  // Too late: stopping now would leave the model half written.
      }
    };
  }

  Match& match_;
  const LoadOptions& options_;
  LoadReport& report_;
  Transfer first_;
  Transfer second_;
  Slabs slabs_;
  LongList<Step> steps_;
  std::vector<Step*> in_place_;
  SharingChecks sharing_;
  std::uint64_t first_bytes_ = 0;
  std::uint64_t in_place_bytes_ = 0;
  bool cancelled_ = false;
};

}  // namespace

void execute(Match& match, std::span<const Override> overrides, const Checkpoint& root,
             const LoadOptions& options, LoadReport& report,
             const std::function<void()>& before_writing) {
  Execution(match, options, report).run(overrides, root, before_writing);
}

}  // namespace statedict::detail
