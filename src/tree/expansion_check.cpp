#include "tree/expansion_check.hpp"

#include <unordered_map>

#include "base/fail.hpp"

namespace statedict::detail {
namespace {

// What lies at and below a value. Each total is checked as it grows, so none overflows a double.
struct Counts {
  double visits = 0;
  double names = 0;
  double name_bytes = 0;
};

class ExpansionCheck {
 public:
  ExpansionCheck(const Limits& limits, Leaves wanted) : limits_(limits), wanted_(wanted) {}

  void run(const Value& root) {
    open(root);
    while (true) {
      Frame& frame = stack_.back();
      if (frame.next < frame.children.size()) {
        step(frame);
        continue;
      }
      counted_[frame.value] = frame.counts;
      stack_.pop_back();
      if (stack_.empty()) return;
    }
  }

 private:
  struct Frame {
    const Value* value;
    std::vector<Child> children;
    std::size_t next;
    Counts counts;
  };

  [[nodiscard]] Counts own_counts(const Value& value) const {
    const auto* list = value.get<Sequence>();
    return {.visits = 1 + static_cast<double>(list != nullptr ? list->items.size() : 0),
            .names = wanted_ == Leaves::all || value.is<TensorValue>() ? 1.0 : 0.0};
  }

  // Until it is closed, a container counts as nothing. That cuts cycles at least as early as
  // naming does, so the totals are never too high.
  void open(const Value& container) {
    counted_[&container] = {};
    stack_.push_back({&container,
                      is_number_list(container) ? std::vector<Child>() : children(container), 0,
                      own_counts(container)});
    for (const Child& child : stack_.back().children) key_bytes_ += child.segment.size();
    check({.name_bytes = static_cast<double>(key_bytes_)});
    if (stack_.size() - 1 > limits_.depth) fail_limit("the nesting depth", "depth", limits_.depth);
  }

  void step(Frame& frame) {
    const Child& child = frame.children[frame.next];
    Counts below = own_counts(*child.value);
    if (is_container(*child.value)) {
      const auto found = counted_.find(child.value);
      if (found == counted_.end()) return open(*child.value);
      below = found->second;
    }
    frame.counts.visits += below.visits;
    frame.counts.names += below.names;
    frame.counts.name_bytes +=
        below.name_bytes + (below.names + 1) * static_cast<double>(child.segment.size());
    ++frame.next;
    check(frame.counts);
  }

  void check(const Counts& counts) const {
    const auto bound = [](double count, std::string_view what, std::string_view member,
                          std::uint64_t limit) {
      if (count > static_cast<double>(limit)) fail_limit(what, member, limit);
    };
    bound(counts.visits, kVisitsText, "visits", limits_.visits);
    bound(counts.names, kNamesText, "names", limits_.names);
    bound(counts.name_bytes, kNameBytesText, "name_bytes", limits_.name_bytes);
  }

  const Limits& limits_;
  Leaves wanted_;
  std::vector<Frame> stack_;
  std::unordered_map<const Value*, Counts> counted_;
  std::uint64_t key_bytes_ = 0;
};

}  // namespace

void check_expansion(const Value& root, const Limits& limits, Leaves wanted) {
  ExpansionCheck(limits, wanted).run(root);
}

}  // namespace statedict::detail
