// The steps that compute new values, by arithmetic or by the user's own function.
#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "steps/catalog.hpp"
#include "steps/rules.hpp"
#include "tensor/derived.hpp"
#include "tensor/dtype.hpp"
#include "tensor/views.hpp"
#include "transfer/read.hpp"

namespace statedict {
namespace detail {
namespace {

using Combination = std::function<std::vector<Tensor>(std::vector<Tensor>)>;

Transform run_eagerly(Rule rule, Combination function) {
  rule.is_eager = true;
  rule.on_codes = Rule::OnCodes::interprets;
  rule.function =
      [function = std::move(function), wanted = std::max<std::size_t>(rule.outputs.size(), 1)](
          std::string_view name, std::span<const TensorPtr> inputs, const RuleContext& context) {
        std::vector<Tensor> tensors;
        for (const TensorPtr& input : inputs)
          tensors.push_back(read_tensor(name, input, input->dtype, context.transfer));
        std::vector<LazyTensor> results;
        for (Tensor& made : function(std::move(tensors)))
          results.push_back(lazy_tensor(TensorView(std::move(made))));
        if (results.size() != wanted) {
          fail(ErrorKind::invalid_argument, "the function gave {} for {}",
               count_text(results.size(), "tensor"), count_text(wanted, "name"));
        }
        return results;
      };
  return Rule::wrap(std::move(rule));
}

// The result is exact enough in float64 to be rounded only once.
Transform on_each_element(const std::string& verb, Selector tensors, double number,
                          double (*function)(double element, double number)) {
  if (!std::isfinite(number)) fail(ErrorKind::invalid_argument, "cannot {} {}", verb, number);
  const auto kernel = [=](KernelInputs& in, std::int64_t first, std::int64_t count, void* out) {
    in.read_into(0, first, count, DType::float64, out);
    for (double& element : std::span(static_cast<double*>(out), count))
      element = function(element, number);
  };
  const auto derive = [=](std::string_view, std::span<const TensorPtr> inputs, const RuleContext&) {
    const LazyTensor& tensor = *inputs[0];
    if (!is_floating(tensor.dtype))
      fail(ErrorKind::mismatch, "it is {}, and not floating-point", to_string(tensor.dtype));
    return std::vector{rounded_by_default(
        derived_tensor(
            DType::float64, tensor.shape,
            {fmt::format("{} {}", verb, number), {shared(cast(tensor, DType::float64))}, kernel}),
        tensor.dtype)};
  };
  return Rule::wrap({.verb = verb,
                     .selector = std::move(tensors),
                     .function = derive,
                     .on_codes = Rule::OnCodes::refuses});
}

Transform undo_exp(Given a) {
  return on_each_element("log", a.text("tensors"), a.number("factor"), [](double x, double factor) {
    if (!(x / factor > 0)) fail(ErrorKind::range, "{} is no power times {}", x, factor);
    return std::log(x / factor);
  });
}

}  // namespace

std::vector<StepRow> value_steps() {
  using enum Parameter::Type;
  return {
      {"add",
       "Add a number to each element",
       "tensors value",
       {{"tensors", pattern}, {"value", number}},
       [](Given a) { return transform::add(a.text("tensors"), a.number("value")); },
       [](Given a) { return transform::add(a.text("tensors"), -a.number("value")); }},
      {"exp",
       "Replace each x with FACTOR * exp(x)",
       "tensors factor",
       {{"tensors", pattern}, {"factor", number, "1"}},
       [](Given a) { return transform::exp(a.text("tensors"), a.number("factor")); },
       undo_exp},
  };
}

}  // namespace detail

Transform transform::add(Selector tensors, double value) {
  return detail::on_each_element("add", std::move(tensors), value,
                                 [](double x, double number) { return x + number; });
}

Transform transform::exp(Selector tensors, double factor) {
  return detail::on_each_element("exp", std::move(tensors), factor, [](double x, double number) {
    const double result = number * std::exp(x);
    if (std::isinf(result) && !std::isinf(x))
      detail::fail(ErrorKind::range, "e to the {} is too large", x);
    return result;
  });
}

Transform transform::apply(Selector tensors, std::function<Tensor(Tensor)> function) {
  return detail::run_eagerly({"apply", std::move(tensors)},
                             [function = std::move(function)](std::vector<Tensor> inputs) {
                               inputs[0] = function(std::move(inputs[0]));
                               return inputs;
                             });
}

Transform transform::combine(Selector first, Strings others, Strings outputs,
                             detail::Combination function) {
  if (outputs.empty())
    detail::fail(ErrorKind::invalid_argument, "combine needs a name for each result");
  return detail::run_eagerly(
      {"combine", std::move(first), {}, std::move(others), std::move(outputs)},
      std::move(function));
}

}  // namespace statedict
