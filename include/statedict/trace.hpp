// Checks a port against what Python's `statedict.record` saved, and finds the first wrong layer.
//
//   sd::Trace trace("reference.pt");
//   auto x = trace.input<Eigen::MatrixXf>();
//   x = net.fc1.forward(x);
//   trace.check("fc1", x);
//   std::cout << trace.report();
//
// A layer has the name of its PyTorch module, and the model itself has the name "". The second call
// of "relu" is "relu#2". A name that was not recorded throws `ErrorKind::not_found`.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "statedict/compare.hpp"

namespace statedict {

/// Plain data, in which layers come in the order that PyTorch ran them. `EXPECT_TRUE(report)` and
/// `REQUIRE(report)` print it when they fail.
struct STATEDICT_API TraceReport : detail::Verdict<TraceReport> {
  /// One comparison with the recording.
  struct Check {
    std::string layer;  ///< The name that was checked.
    /// The norm of the error over that of the recorded values. Infinite if the shapes differ.
    double error = 0;
    Difference difference;  ///< How the values differ.
  };

  /// Whether something was checked, and all of it is close.
  bool passed = false;
  std::vector<Check> checks;             ///< Close or not.
  std::optional<std::string> first_bad;  ///< The earliest layer that is not close.
  std::optional<std::string> last_good;  ///< Before `first_bad`, if there is one.
  std::vector<std::string> unchecked;    ///< Layers of which no output was checked.

  /// The verdict, and the errors around it as bars.
  [[nodiscard]] std::string text() const;
  /// One page that needs no other file, and is under 5 MB.
  [[nodiscard]] std::string html() const;
};

/// It keeps the file open, and no value that it was given. Use it on one thread at a time.
/// One that was moved from can only be assigned to or destroyed.
class STATEDICT_API Trace {
 public:
  /// Errors add up from layer to layer, so unless set, `rtol` is 1e-4 for float32 and `atol` is
  /// that share of a typical recorded element. Throws `Error` if the file is no recording.
  explicit Trace(const std::filesystem::path& recording, const Tolerance& tolerance = {});
  /// The same for a recording that is open.
  explicit Trace(const Checkpoint& recording, const Tolerance& tolerance = {});
  /// Takes over the checks of the other.
  Trace(Trace&&) noexcept;
  /// Takes over the checks of the other.
  Trace& operator=(Trace&&) noexcept;
  ~Trace();

  /// An argument of a layer, by its name in `forward`; by default the first that holds a tensor.
  /// `T` is any field. If it has fewer axes, the leading ones are merged. An optional is unset for
  /// `None`.
  template <class T = Tensor>
  [[nodiscard]] T input(std::string_view layer = {}, std::string_view argument = {}) const {
    return get<T>(layer, ":input", argument);
  }
  /// The same for what a layer returned. `part` is a dotted path into a tuple or dict.
  template <class T = Tensor>
  [[nodiscard]] T output(std::string_view layer = {}, std::string_view part = {}) const {
    return get<T>(layer, ":output", part);
  }

  /// Compares a layer's output, notes the result and returns whether it is close. Each check of a
  /// reused layer takes its next call. One tensor stands for the first that was returned, and
  /// either may have neighbouring axes merged; a tuple or `Dict` is compared part by part.
  /// "fc2:input" checks an argument, and "lstm:output.1.0" a part.
  template <class T = Dict>
  bool check(std::string_view layer, const T& actual,
             const std::optional<Tolerance>& tolerance = {}) {
    return check_field(layer, detail::operand(actual), tolerance);
  }

  /// The checks so far. It refers to nothing of the trace.
  [[nodiscard]] TraceReport report() const;

 private:
  struct State;
  template <class T>
  [[nodiscard]] T get(std::string_view layer, std::string_view side, std::string_view part) const {
    if constexpr (requires { requires std::is_same_v<T, std::optional<typename T::value_type>>; }) {
      if (get<Checkpoint>(layer, side, part).kind() == Checkpoint::Kind::none) return std::nullopt;
      return get<typename T::value_type>(layer, side, part);
    } else if constexpr (std::is_same_v<T, Checkpoint>) {
      return find(layer, side, part);
    } else {
      T value{};
      read(layer, side, part, detail::refer_to(value));
      return value;
    }
  }
  [[nodiscard]] Checkpoint find(std::string_view layer, std::string_view side,
                                std::string_view part) const;
  void read(std::string_view layer, std::string_view side, std::string_view part,
            const detail::Field& into) const;
  bool check_field(std::string_view layer, const detail::Field& actual,
                   const std::optional<Tolerance>& tolerance);

  std::unique_ptr<State> state_;
};

}  // namespace statedict
