// Compares tensors, models and files by value, in bounded memory, and says how they differ.
//
// Either side is a `Checkpoint`, a path, an Eigen expression or any field: a tensor, a view, a
// range of numbers, an Eigen or LibTorch value, or a whole model. No other thread may change it
// meanwhile. A tensor that cannot be read throws `Error`, and so never passes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <vector>

#include "statedict/detail/operand.hpp"
#include "statedict/load.hpp"

namespace statedict {

/// Two elements are close if they are equal, or finite and
/// `|actual - expected| <= atol + rtol * |expected|`. Each function says what unset means.
struct Tolerance {
  std::optional<double> rtol = {};  ///< The relative tolerance.
  std::optional<double> atol = {};  ///< The absolute tolerance.
  bool equal_nan = false;           ///< Whether NaN is close to NaN.
  /// If set, a tensor as a whole is close if the norm of its error is at most this share of the
  /// norm of `expected`. That suits quantized or half-precision values. Indices must still be
  /// equal.
  std::optional<double> norm = {};
};

/// For `compare`.
struct CompareOptions {
  /// Unset, each is that of `torch.testing.assert_close` for the coarser of the two dtypes.
  std::optional<double> rtol = {};
  std::optional<double> atol = {};  ///< See `rtol`.
  /// True, so that a file equals its copy.
  bool equal_nan = true;
  /// Taken on each side that has it.
  std::optional<std::string> top_level_key = {};
  /// As in `LoadOptions`, before renaming. A pair is selected or excluded by either of its names.
  Strings include = {};
  Strings names = {};                            ///< Exact names.
  std::function<bool(const Entry&)> where = {};  ///< A test of each tensor.
  Strings exclude = {};                          ///< Patterns that win over the others.
  /// These rename `actual`, or the file that a model is compared with if only that matches.
  Remap remap = {};
  bool compact_indices = false;  ///< As in `LoadOptions`.
  bool verify_checksums = true;  ///< False ignores those of the files.
  unsigned threads = 0;    ///< 0 means the CPUs that this process may use. No result depends on it.
  Progress progress = {};  ///< Told how far it is.
  /// These change `actual`, after renaming. If that is a model and `expected` a file, they change
  /// the file, as a load would.
  std::vector<Transform> transforms = {};
  std::optional<double> norm = {};  ///< As in `Tolerance`.
};

/// How the two values of one name compare.
struct Difference {
  /// Later releases may add more.
  enum class Kind {
    none,           ///< They are close.
    values,         ///< Some elements are not, or plain values differ.
    shape,          ///< The shapes differ.
    type,           ///< They cannot be compared, as a string and a tensor.
    only_actual,    ///< `expected` lacks the name.
    only_expected,  ///< `actual` lacks the name.
  };
  /// What accounts for all of the difference. Later releases may add more.
  enum class Diagnosis {
    none,
    nan,          ///< NaN or infinity where the other side has none; there may be more to it.
    zeros,        ///< One side is all zeros.
    rounding,     ///< One side is the other in half precision.
    transposed,   ///< Two axes are swapped.
    permuted,     ///< More axes are reordered, as in NCHW against NHWC.
    reshaped,     ///< The same elements in another shape.
    scaled,       ///< Multiplied by a constant, and perhaps shifted too.
    shifted,      ///< A constant is added.
    rectified,    ///< One side is the other after a ReLU.
    reordered,    ///< The indices of one axis, or blocks of them, are in another order.
    interleaved,  ///< Pairs lie side by side on one side, and half a block apart on the other.
    other_value,  ///< In a trace: it is another recorded value.
    setting,      ///< It is a setting, or a part of the tokenizer, of a llama.cpp model.
  };
  /// The first of the largest errors. One that involves NaN or infinity is infinite.
  struct Extreme {
    double error = 0;           ///< Its size.
    Shape index = {};           ///< In the shape of `expected`.
    std::string actual = {};    ///< The two elements there, as exact text. Empty if `error` is 0.
    std::string expected = {};  ///< See `actual`.
  };

  std::string name;        ///< After renaming.
  Kind kind = Kind::none;  ///< In what way they differ.
  std::string actual;      ///< Such as "float32 [2, 3]", or a plain value. Empty if it is absent.
  std::string expected;    ///< See `actual`.
  std::uint64_t elements = 0;             ///< That were compared.
  std::uint64_t mismatches = 0;           ///< Those that are not close.
  double rtol = 0;                        ///< As applied.
  double atol = 0;                        ///< As applied.
  Extreme absolute;                       ///< Over all elements, close or not.
  Extreme relative;                       ///< The same, divided by `|expected|`.
  Diagnosis diagnosis = Diagnosis::none;  ///< The cause, if one was found.
  std::string explanation;                ///< The diagnosis in words, with its numbers.
  /// The norm of the error over that of `expected`. Infinite if they cannot be compared.
  double error = 0;
  std::optional<double> norm = {};  ///< As applied.
  /// Which indices of each axis differ, in words, if the errors have such a pattern.
  std::string location = {};
  /// Rows of digits for `html`, with the last axis across. 0 is close, and 9 the largest error.
  std::vector<std::string> heat_map = {};
  /// Such as "Q4_K", if each row was judged by the error that this type should have.
  std::string block_type = {};
};

namespace detail {

/// Recognizes GoogleTest's `AssertionResult` without including it.
template <class T>
concept Assertion = requires(T result) {
  result.failure_message();
  result << std::string();
};

/// What every result has: it tests as `passed`, and prints as `text()` in a failed assertion.
template <class Result>
struct Verdict {
  explicit operator bool() const { return static_cast<const Result&>(*this).passed; }
  template <Assertion A>
  operator A() const {
    A assertion(static_cast<bool>(*this));
    return assertion << static_cast<const Result&>(*this).text();
  }
  friend std::ostream& operator<<(std::ostream& out, const Result& result) {
    return out << result.text();
  }
};

}  // namespace detail

/// Plain data. `EXPECT_TRUE(result)` and `REQUIRE(result)` print it when they fail.
struct STATEDICT_API Comparison : detail::Verdict<Comparison> {
  /// Whether every name is on both sides and close. Comparing nothing does not pass.
  bool passed = false;
  /// Every name, close or not, in the order of `expected`; then those that only `actual` has.
  std::vector<Difference> values;

  /// A summary, and the first `most` differences.
  [[nodiscard]] std::string text(std::size_t most = 20) const;
  /// One page that needs no other file, and is under 5 MB.
  [[nodiscard]] std::string html() const;
};

namespace detail {

STATEDICT_API bool allclose(const Field& actual, const Field& expected, const Tolerance& tolerance);
STATEDICT_API Comparison compare(const Field& actual, const Field& expected,
                                 const CompareOptions& options);

}  // namespace detail

/// `torch.allclose`: `rtol` is 1e-5 and `atol` 1e-8 unless set, and shapes are broadcast. It is
/// false for shapes that don't broadcast, and it also takes two different dtypes. A range or Eigen
/// value may have neighbouring axes of the other side merged: [6] and [2, 3] fit [1, 2, 3].
/// Models and files must have the same names.
template <class Actual, class Expected = std::vector<double>>
[[nodiscard]] bool allclose(const Actual& actual, const Expected& expected,
                            const Tolerance& tolerance = {}) {
  return detail::allclose(detail::operand(actual), detail::operand(expected), tolerance);
}

/// Compares name by name, across formats and dtypes. Nothing is broadcast, but a lone range or
/// Eigen value may have axes merged, as in `allclose`.
template <class Actual = Dict, class Expected = Dict>
[[nodiscard]] Comparison compare(const Actual& actual, const Expected& expected,
                                 const CompareOptions& options = {}) {
  return detail::compare(detail::operand(actual, options.verify_checksums),
                         detail::operand(expected, options.verify_checksums), options);
}

}  // namespace statedict
