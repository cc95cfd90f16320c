// The state of a hand-written optimizer, in the layout of `torch.optim`'s `state_dict()`. It holds
// and moves values, and does no arithmetic.
//
//   sd::OptimizerState state;
//   sd::load(state, "run.pt");
//   state.place("exp_avg", adam.first_moments);
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "statedict/load.hpp"

namespace statedict {

namespace detail {

/// Values by name, as in a Python dict.
using NamedValues = std::map<std::string, Checkpoint, std::less<>>;

struct ParameterState {
  NamedValues slots;
  /// How far its own count is behind `steps`. Unset if it was never given one.
  std::optional<std::uint64_t> lag;
  bool uncounted = false;   ///< Its file had state for it, and no step.
  bool only_steps = false;  ///< Its file had a step for it, and nothing else.
};

struct OptimizerCodec;

}  // namespace detail

/// Named slots, such as "exp_avg", with one optional tensor per parameter. Parameters are numbered
/// from 0 through all the groups. `load` reads it into host memory, from an optimizer's own dict or
/// from a run that holds exactly one; what is not taken or changed is saved again as it was.
/// Copies are cheap and independent. It has the thread safety of a standard container.
class STATEDICT_API OptimizerState {
 public:
  /// One tensor or none for each parameter.
  using Series = std::vector<std::optional<Tensor>>;

  /// One of `param_groups`.
  struct STATEDICT_API Group {
    /// How many parameters it has. The last group also gets those that are left over.
    std::size_t size = 0;
    /// Its `param_names`: none, or one for each parameter.
    Strings names = {};
    /// Python resumes with these in place of its own, so it needs all that its optimizer reads.
    std::map<std::string, Checkpoint, std::less<>> options = {};

    /// An option, as in `group["lr"].as<double>()`. Throws `ErrorKind::not_found`.
    [[nodiscard]] Checkpoint operator[](std::string_view option) const;
    /// Sets an option to a copy of any field; a view goes on referring to its values. A `std::pair`
    /// is a tuple, as `betas` must be.
    template <class T>
    Group& set(const std::string& option, T value) {
      options.insert_or_assign(option, detail::describe_field(detail::hold(std::move(value))));
      return *this;
    }
  };

  /// The updates made so far. A load gives the highest count of any parameter, and a parameter that
  /// was behind it stays as far behind when this changes.
  std::uint64_t steps = 0;
  std::vector<Group> groups = std::vector<Group>(1);  ///< Its `param_groups`.

  /// Replaces a slot. Throws `ErrorKind::invalid_argument` for the name "step".
  void put(const std::string& slot, Series series);
  /// Like `put`, without a copy, for any list of fields: buffers on any device, matrices, optionals
  /// of them. They must stay alive and unchanged while this state or a copy is used.
  template <class Fields>
  void borrow(const std::string& slot, Fields&& fields) {
    borrow_fields(slot, detail::refer_to(std::forward<Fields>(fields)));
  }

  /// Removes a slot and returns it for `count` parameters; absent stays absent, so a slot that
  /// `slots` lacks gives no tensor at all. Throws `ErrorKind::mismatch` if a later parameter has
  /// state, and then changes nothing.
  [[nodiscard]] Series take(std::string_view slot, std::size_t count);
  /// Loads a slot into a list of fields, one per parameter, in place and on whichever device each
  /// lies. The field of an absent tensor is left alone, and listed in `missing`. Throws as `load`
  /// and `take` do, and `ErrorKind::not_found` if there are slots and this is none of them.
  template <class Fields>
  LoadReport place(std::string_view slot, Fields&& fields) const {
    return place_fields(slot, detail::refer_to(std::forward<Fields>(fields)), {});
  }

  /// The slots that any parameter has, in alphabetical order.
  [[nodiscard]] std::vector<std::string> slots() const;
  /// Whether that parameter has a value in the slot.
  [[nodiscard]] bool contains(std::string_view slot, std::size_t parameter) const;

  /// Each parameter's own count, which is 0 for one without state. Throws as `take` does.
  [[nodiscard]] std::vector<std::uint64_t> parameter_steps(std::size_t count) const;
  /// Sets each parameter's own count, and `steps` to the highest.
  void set_parameter_steps(const std::vector<std::uint64_t>& counts);

 private:
  friend struct detail::OptimizerCodec;
  void borrow_fields(const std::string& slot, const detail::Field& fields);
  LoadReport place_fields(std::string_view slot, const detail::Field& fields,
                          const LoadOptions& options) const;
  void remove(std::string_view slot);
  void expect_at_most(std::size_t count) const;
  [[nodiscard]] std::uint64_t steps_of(const detail::ParameterState& parameter) const;

  std::map<std::size_t, detail::ParameterState> parameters_;
  std::size_t longest_ = 0;      // Of the series that were put.
  bool plain_steps_ = false;     // The file counted in integers, as SparseAdam must.
  detail::NamedValues shared_;   // What the file's `state` had for no parameter.
  detail::NamedValues further_;  // What the file had beside `state` and `param_groups`.
};

namespace detail {

/// An optimizer whose parameters and rule are given, as a bridge describes it.
struct OptimizerSpec {
  std::string name;
  std::vector<std::string> options;  ///< Each group must have them all.
  std::vector<std::string> slots;    ///< There may be no others.
  bool counts_steps = true;          ///< Each parameter that has state must have a step.
  std::vector<std::size_t> group_sizes;
  /// Each parameter's position by its names, of which a tied one has several. It may be empty.
  std::map<std::string, std::size_t, std::less<>> positions;
};

/// Between the state and PyTorch's layout.
struct STATEDICT_API OptimizerCodec {
  /// Finds the state in `source` and copies it.
  static OptimizerState read(const Checkpoint& source, const LoadOptions& options);
  /// Finds and checks the state, leaves it unread, and orders it as the spec's parameters.
  static OptimizerState open(const Checkpoint& source, const OptimizerSpec& spec,
                             const LoadOptions& options);
  static void place(const OptimizerState& state, std::string_view slot, const Field& fields,
                    const LoadOptions& options);
  static Checkpoint describe(const OptimizerState& state);

 private:
  static OptimizerState parse(const Checkpoint& source);
};

}  // namespace detail

template <>
struct FieldTraits<OptimizerState> {
  static Checkpoint describe(OptimizerState& state) {
    return detail::OptimizerCodec::describe(state);
  }
  static auto stage(OptimizerState& state, const Checkpoint& source, const LoadOptions& options) {
    return [&state, read = detail::OptimizerCodec::read(source, options)]() mutable {
      state = std::move(read);
    };
  }
};

}  // namespace statedict
