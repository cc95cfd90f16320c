#include "load/execute.hpp"

#include <algorithm>
#include <list>

#include "base/crc32.hpp"
#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/slabs.hpp"
#include "base/text.hpp"
#include "load/report.hpp"
#include "load/ties.hpp"
#include "tensor/dtype.hpp"
#include "transfer/read.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

// How one assignment is carried out.
struct Step {
  Assignment* assignment;
  DType dtype = DType::float32;             // The destination's.
  std::shared_ptr<void> aside = {};         // What replaces the field, unless it is written itself.
  std::shared_ptr<Tensor> values = {};      // For a field that cannot be written to directly.
  std::optional<Transfer::Job> first = {};  // The job of each pass that converts the values.
  std::optional<Transfer::Job> second = {};
  bool rejected = false;
};

// Whether the field takes its tensor's dtype.
bool keeps_dtype(const Assignment& assignment) {
  const FieldType& type = *assignment.field.type;
  return type.kind == FieldKind::view || (assignment.empty && type.dynamic);
}

// Two fields in the same memory, whose tensors must then be equal.
struct Tie {
  explicit Tie(const Assignment* second) : assignment(second) {}

  [[nodiscard]] bool holds() {
    const LazyTensor& own = *assignment->tensor;
    const LazyTensor& other = *assignment->twin->tensor;
    // What the field takes from the file must not depend on which of the two comes last.
    if (keeps_dtype(*assignment) && own.dtype != other.dtype) return false;
    if ((keeps_dtype(*assignment) || assignment->empty) && own.shape != other.shape) return false;
    return crc.value() == twin_crc.value();
  }

  const Assignment* assignment;
  CrcCollector crc;
  CrcCollector twin_crc;
};

// An expanded tensor would keep one of the values that land on each of its elements.
void expect_distinct_elements(const Assignment& assignment) {
  const Buffer& buffer = assignment.buffer;
  for (std::size_t axis = 0; axis < buffer.strides.size(); ++axis) {
    if (buffer.strides[axis] != 0 || buffer.shape[axis] == 1) continue;
    fail(ErrorKind::invalid_argument, "{}: the field repeats its elements along axis {}; clone it",
         printable(assignment.name), axis);
  }
}

bool is_new_tensor(const Assignment& assignment) {
  return assignment.empty &&
         assignment.field.type->identify(assignment.field.object) == typeid(Tensor);
}

class Filler {
 public:
  Filler(Match& match, const LoadOptions& options, LoadReport& report)
      : match_(match),
        options_(options),
        report_(report),
        first_({options.verify_checksums, options.threads, progress(false)}),
        second_({false, options.threads, progress(true)}) {}

  void run(const Checkpoint& root) {
    ReadBudget budget;
    for (const Assignment& assignment : match_.assignments) {
      if (!assignment.tensor) continue;
      budget.admit(assignment.name, *assignment.tensor);
      if (is_new_tensor(assignment)) slabs_.expect(assignment.tensor->nbytes());
    }
    std::vector<std::function<void()>> states;
    for (const StateField& state : match_.states) {
      states.push_back(state.field.type->stage(state.field.object, root[state.original], options_));
    }
    const std::size_t count = match_.assignments.size();
    steps_.reserve(count);
    report_.applied.reserve(count);
    first_.reserve(count);
    for (Assignment& assignment : match_.assignments) {
      prepare(steps_.emplace_back(Step{&assignment}));
      compare_with_twin(steps_.back());
    }
    first_.run();
    judge();
    write_sized();

    for (Step& step : steps_) commit(step);
    for (const auto& apply : states) apply();
    for (const Growth& growth : match_.growths) {
      growth.field.type->move(growth.field.object, growth.aside.get());
    }
    for (NamedField& state : match_.states) report_.applied.push_back(std::move(state.name));
    for (auto& [name, twin] : match_.tied) {
      if (steps_[static_cast<std::size_t>(twin - match_.assignments.data())].rejected) {
        report_.errors.push_back(name + ": it shares its memory with " + twin->name);
      } else {
        report_.applied.push_back(std::move(name));
      }
    }
  }

 private:
  void prepare(Step& step) {
    const Assignment& assignment = *step.assignment;
    const FieldType& type = *assignment.field.type;
    if (type.kind == FieldKind::text || assignment.written) return;
    const LazyTensor& tensor = *assignment.tensor;
    step.dtype = keeps_dtype(assignment) ? tensor.dtype : assignment.buffer.dtype;
    Buffer resized;

    if (type.kind == FieldKind::view) {
      if (std::optional<TensorView> mapped = map_tensor(tensor)) {
        step.aside = std::make_shared<TensorView>(*std::move(mapped));
        first_.check(assignment.name, assignment.tensor);
        return;
      }
    } else if (assignment.empty) {
      // A field that may be rejected over its range must stay as it is.
      if (!assignment.is_aside || !options_.validate || type.inherit != nullptr)
        step.aside = type.create();
      void* const target = step.aside ? step.aside.get() : assignment.field.object;
      try {
        if (type.inherit != nullptr) type.inherit(step.aside.get(), assignment.field.object);
        if (is_new_tensor(assignment)) {
          as<Tensor>(target) = Internal::uninitialized(step.dtype, tensor.shape, &slabs_);
        } else {
          type.resize(target, step.dtype, tensor.shape);
        }
        resized = type.buffer(target);
        step.dtype = resized.dtype;
      } catch (const Error& error) {
        rethrow_in(printable(assignment.name), error);
      }
    }
    if (type.kind == FieldKind::view || type.scatter != nullptr) {
      step.values = std::make_shared<Tensor>(Internal::uninitialized(step.dtype, tensor.shape));
      step.first = first_.copy(assignment.name, assignment.tensor, buffer_of(*step.values));
    } else if (assignment.empty) {
      step.first = first_.copy(assignment.name, assignment.tensor, std::move(resized));
    } else {
      prepare_sized(step);
    }
  }

  void prepare_sized(Step& step) {
    const Assignment& assignment = *step.assignment;
    const LazyTensor& tensor = *assignment.tensor;
    if (tensor.pieces.empty()) return;
    // Throws now for a buffer that could not be written later.
    if (assignment.buffer.data == nullptr || !assignment.buffer.strides.empty())
      lazy_tensor(assignment.buffer);
    expect_distinct_elements(assignment);
    if (needs_range_check(tensor.dtype, step.dtype)) {
      step.first =
          first_.stream(assignment.name, assignment.tensor, step.dtype, [](const Chunk&) {});
    } else {
      first_.check(assignment.name, assignment.tensor);
    }
    if (assignment.twin != nullptr) return;
    if (sized_.empty()) sized_.reserve(steps_.capacity());
    sized_.push_back(&step);
    sized_bytes_ += tensor.numel() * element_size(step.dtype);
  }

  void compare_with_twin(const Step& step) {
    const Assignment& assignment = *step.assignment;
    if (assignment.twin == nullptr || assignment.written ||
        agree_unread(assignment, *assignment.twin))
      return;
    Tie& tie = ties_.emplace_back(&assignment);
    collect(*assignment.twin, step.dtype, tie.twin_crc);
    collect(assignment, step.dtype, tie.crc);
  }

  void collect(const Assignment& assignment, DType dtype, CrcCollector& crc) {
    const std::size_t size = element_size(dtype);
    first_.stream(assignment.name, in_memory_order(assignment), dtype,
                  [&crc, size](const Chunk& chunk) { crc.add(chunk.first * size, chunk.bytes); });
  }

  // Finds the problems that only the bytes could show.
  void judge() {
    std::vector<Problem> problems;
    for (Tie& tie : ties_) {
      if (tie.holds()) continue;
      problems.push_back(
          {tie.assignment->name,
           fmt::format(
               "it shares its memory with {}, but their values differ in the file; exclude one",
               printable(tie.assignment->twin->name))});
    }
    if (!problems.empty()) fail_with(ErrorKind::mismatch, problems);
    for (Step& step : steps_) {
      const std::uint64_t count = step.first ? first_.losses(*step.first).inexact : 0;
      if (count == 0) continue;
      step.rejected = true;
      const Assignment& assignment = *step.assignment;
      problems.push_back(
          {assignment.name, inexact_text(count, assignment.tensor->dtype, step.dtype)});
    }
    const bool fills_nothing = problems.size() == steps_.size() && match_.states.empty();
    if (!problems.empty() && (options_.validate || fills_nothing)) {
      fail_with(ErrorKind::range, problems);
    }
    for (const Problem& problem : problems)
      report_.errors.push_back(problem.name + ": " + problem.text);
  }

  void write_sized() {
    second_.reserve(sized_.size());
    for (const Step& step : steps_) {
      const Field& field = step.assignment->field;
      if (field.type->touch != nullptr && !step.rejected) field.type->touch(field.object);
    }
    for (Step* step : sized_) {
      Assignment& assignment = *step->assignment;
      if (step->rejected) continue;
      const TensorPtr& tensor = assignment.substitute ? assignment.substitute : assignment.tensor;
      step->second = second_.copy(assignment.name, tensor, std::move(assignment.buffer));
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
    Assignment& assignment = *step.assignment;
    const FieldType& type = *assignment.field.type;
    void* const object = assignment.field.object;
    if (type.kind == FieldKind::text) {
      as<std::string>(object) = *assignment.text;
    } else if (type.kind == FieldKind::view) {
      as<TensorView>(object) =
          step.values ? TensorView(std::move(*step.values)) : as<TensorView>(step.aside.get());
    } else {
      if (step.aside) type.move(object, step.aside.get());
      if (step.values) type.scatter(object, step.values->data());
    }
    const Losses losses = step.second  ? second_.losses(*step.second)
                          : step.first ? first_.losses(*step.first)
                                       : Losses{};
    if (losses.overflowed > 0) report_.overflowed[assignment.name] = losses.overflowed;
    report_.applied.push_back(std::move(assignment.name));
  }

  // Reports the two passes as one.
  Progress progress(bool second) {
    if (!options_.progress) return {};
    return [this, second](std::uint64_t done, std::uint64_t total) {
      if (!second) {
        first_bytes_ = total;
        return options_.progress(done, total + sized_bytes_);
      }
      if (cancelled_ || sized_bytes_ == 0) return;
      try {
        options_.progress(first_bytes_ + (done == total ? sized_bytes_ : done),
                          first_bytes_ + sized_bytes_);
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
  std::vector<Step*> sized_;
  std::list<Tie> ties_;
  std::uint64_t first_bytes_ = 0;
  std::uint64_t sized_bytes_ = 0;
  bool cancelled_ = false;
};

}  // namespace

void fill(Match& match, const Checkpoint& root, const LoadOptions& options, LoadReport& report) {
  Filler(match, options, report).run(root);
}

}  // namespace statedict::detail
