#include "ops/kernels/scale_search.hpp"

#include "transfer/kernels/targets.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/kernels/scale_search.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace statedict::detail::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Tag = hn::CappedTag<float, kRunsAtOnce>;
using Floats = hn::Vec<Tag>;
constexpr Tag kTag;
constexpr hn::RebindToSigned<Tag> kIntTag;

HWY_INLINE int lanes() { return static_cast<int>(hn::Lanes(kTag)); }
HWY_INLINE Floats all(float value) { return hn::Set(kTag, value); }
HWY_INLINE Floats at(const PerRun& row, int run) { return hn::LoadU(kTag, &row[run]); }
HWY_INLINE void put(Floats value, PerRun& row, int run) { hn::StoreU(value, kTag, &row[run]); }

// Zero where the divisor is all but zero.
HWY_INLINE Floats ratio(Floats a, Floats b) {
  return hn::IfThenElseZero(hn::Gt(hn::Abs(b), all(1e-30F)), hn::Div(a, b));
}

// Rounds values to the codes of some levels.
struct Coder {
  Floats factor;
  Floats shift;
  Floats lowest;
  Floats highest;

  HWY_INLINE Coder(const CodeRange& range, Floats scale, Floats offset)
      : factor(ratio(all(1), scale)),
        shift(hn::Neg(hn::Mul(offset, factor))),
        lowest(all(static_cast<float>(range.lowest))),
        highest(all(static_cast<float>(range.highest))) {}

  HWY_INLINE Floats operator()(Floats value) const {
    return hn::Round(hn::Min(hn::Max(hn::MulAdd(value, factor, shift), lowest), highest));
  }
};

// The best levels so far, of the runs in one vector.
class Search {
 public:
  // Large values count for more than small ones, which serves a model better than least squares.
  HWY_INLINE Search(Runs& runs, int run, const float* values, const float* importance)
      : runs_(runs), run_(run) {
    const int length = runs.range.length;
    const auto starts = hn::Mul(hn::Iota(kIntTag, run), hn::Set(kIntTag, length));
    for (int i = 0; i < length; ++i) {
      const Floats value = hn::GatherIndex(kTag, values + i, starts);
      put(value, runs.values[i], run);
      low_ = hn::Min(low_, value);
      high_ = hn::Max(high_, value);
    }
    const Floats size = hn::Max(high_, hn::Neg(low_));
    const Floats factor = ratio(all(1), size);
    put(size, runs.size, run);
    low_ = hn::Mul(low_, factor);
    high_ = hn::Mul(high_, factor);
    Floats squares = all(0);
    for (int i = 0; i < length; ++i) {
      const Floats value = hn::Mul(at(runs.values[i], run), factor);
      put(value, runs.values[i], run);
      squares = hn::MulAdd(value, value, squares);
    }
    const Floats variance = hn::Div(squares, all(static_cast<float>(length)));
    const Floats typical = hn::Sqrt(variance);
    for (int i = 0; i < length; ++i) {
      const Floats value = at(runs.values[i], run);
      const Floats weight =
          importance == nullptr
              ? hn::Add(typical, hn::Abs(value))
              : hn::Mul(hn::GatherIndex(kTag, importance + i, starts),
                        hn::Sqrt(hn::MulAdd(value, value, hn::Add(variance, variance))));
      put(weight, runs.weights[i], run);
      w_ = hn::Add(w_, weight);
      wx_ = hn::MulAdd(weight, value, wx_);
    }
  }

  // Spreads the run over a little fewer and a little more steps than there are, and then refines.
  HWY_INLINE void run(RunLevels& levels) {
    constexpr int kTries = 10;  // On each side.
    const CodeRange& range = runs_.range;
    const Floats extreme = hn::IfThenElse(hn::Gt(high_, hn::Neg(low_)), high_, low_);
    const Floats span = range.has_offset ? hn::Sub(high_, low_) : extreme;
    const auto steps = static_cast<float>(range.has_offset ? range.highest : range.lowest);
    for (int turn = 0; turn <= 2 * kTries; ++turn) {
      const int away = turn % 2 == 0 ? turn / 2 : -(turn + 1) / 2;
      consider(hn::Div(span, all(steps + static_cast<float>(away) / kTries)),
               range.has_offset ? low_ : all(0));
    }
    for (int turn = 0; turn < (range.has_offset ? 3 : 1); ++turn) consider(scale_, offset_);
    put(hn::Mul(scale_, at(runs_.size, run_)), levels.scale, run_);
    put(hn::Mul(offset_, at(runs_.size, run_)), levels.offset, run_);
  }

 private:
  // Takes the codes that these levels give, and the levels that suit those codes best.
  HWY_INLINE void consider(Floats scale, Floats offset) {
    const Coder coder(runs_.range, scale, offset);
    Floats wq = all(0);
    Floats wqq = all(0);
    Floats wqx = all(0);
    for (int i = 0; i < runs_.range.length; ++i) {
      const Floats value = at(runs_.values[i], run_);
      const Floats code = coder(value);
      const Floats weighted = hn::Mul(at(runs_.weights[i], run_), code);
      wq = hn::Add(wq, weighted);
      wqq = hn::MulAdd(weighted, code, wqq);
      wqx = hn::MulAdd(weighted, value, wqx);
    }
    offset = all(0);
    if (runs_.range.has_offset) {
      // Equal codes leave the offset open, and rounding then decides the determinant.
      const Floats whole = hn::Mul(w_, wqq);
      const Floats determinant = hn::NegMulAdd(wq, wq, whole);
      offset = hn::IfThenElse(
          hn::Gt(determinant, hn::Mul(whole, all(1e-4F))),
          hn::Min(offset, ratio(hn::NegMulAdd(wq, wqx, hn::Mul(wqq, wx_)), determinant)), low_);
    }
    scale = ratio(hn::NegMulAdd(offset, wq, wqx), wqq);
    // The weighted sum of the squared values, less that of the squared errors.
    const Floats gain = hn::MulAdd(scale, hn::NegMulAdd(offset, wq, wqx),
                                   hn::Mul(offset, hn::NegMulAdd(offset, w_, hn::Add(wx_, wx_))));
    const auto is_better = hn::Gt(gain, gain_);
    gain_ = hn::IfThenElse(is_better, gain, gain_);
    scale_ = hn::IfThenElse(is_better, scale, scale_);
    offset_ = hn::IfThenElse(is_better, offset, offset_);
  }

  Floats low_ = all(0);
  Floats high_ = all(0);
  Floats w_ = all(0);
  Floats wx_ = all(0);
  Floats gain_ = all(0);
  Floats scale_ = all(0);
  Floats offset_ = all(0);
  const Runs& runs_;
  int run_;
};

RunLevels fit_all(Runs& runs, const float* values, const float* importance) {
  RunLevels levels{};
  for (int run = 0; run < kRunsAtOnce; run += lanes())
    Search(runs, run, values, importance).run(levels);
  return levels;
}

PerRun measure_all(const Runs& runs, const RunLevels& levels) {
  PerRun errors{};
  for (int run = 0; run < kRunsAtOnce; run += lanes()) {
    const Floats scale = ratio(at(levels.scale, run), at(runs.size, run));
    const Floats offset = ratio(at(levels.offset, run), at(runs.size, run));
    const Coder coder(runs.range, scale, offset);
    Floats sum = all(0);
    for (int i = 0; i < runs.range.length; ++i) {
      const Floats value = at(runs.values[i], run);
      const Floats error = hn::Sub(hn::MulAdd(coder(value), scale, offset), value);
      sum = hn::MulAdd(hn::Mul(at(runs.weights[i], run), error), error, sum);
    }
    put(sum, errors, run);
  }
  return errors;
}

void code_all(const Runs& runs, const RunLevels& levels, std::uint8_t* codes) {
  std::array<std::array<std::int32_t, kRunsAtOnce>, kLongestRun> across;
  const int length = runs.range.length;
  for (int run = 0; run < kRunsAtOnce; run += lanes()) {
    const Coder coder(runs.range, ratio(at(levels.scale, run), at(runs.size, run)),
                      ratio(at(levels.offset, run), at(runs.size, run)));
    for (int i = 0; i < length; ++i) {
      const Floats code = hn::Sub(coder(at(runs.values[i], run)), coder.lowest);
      hn::StoreU(hn::ConvertTo(kIntTag, code), kIntTag, &across[i][run]);
    }
  }
  for (int run = 0; run < kRunsAtOnce; ++run) {
    for (int i = 0; i < length; ++i) *codes++ = static_cast<std::uint8_t>(across[i][run]);
  }
}

}  // namespace
}  // namespace statedict::detail::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace statedict::detail {

HWY_EXPORT(fit_all);
HWY_EXPORT(measure_all);
HWY_EXPORT(code_all);

RunLevels fit_runs(Runs& runs, const float* values, const float* importance) {
  return HWY_DYNAMIC_DISPATCH(fit_all)(runs, values, importance);
}

PerRun errors_of(const Runs& runs, const RunLevels& levels) {
  return HWY_DYNAMIC_DISPATCH(measure_all)(runs, levels);
}

void codes_of(const Runs& runs, const RunLevels& levels, std::uint8_t* codes) {
  HWY_DYNAMIC_DISPATCH(code_all)(runs, levels, codes);
}

}  // namespace statedict::detail
#endif
