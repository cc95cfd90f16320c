#include "transforms.hpp"

#include <array>
#include <charconv>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "statedict/remote.hpp"
#include "steps/merge_lora.hpp"

namespace statedict::cli {
namespace {

using Given = const TransformArguments&;

std::int64_t whole_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    detail::fail(ErrorKind::invalid_argument, "'{}' is no whole number", detail::printable(text));
  return number;
}

Shape whole_numbers(std::string_view text, char separator = ',') {
  Shape numbers;
  for (const std::string& word : split_at(text, separator)) numbers.push_back(whole_number(word));
  return numbers;
}

Checkpoint open_anywhere(const std::string& path) { return remote::open(path); }

Transform make_slice(const Words& words, Given /*given*/) {
  const Shape range = whole_numbers(words[2], ':');
  if (range.size() != 2 && range.size() != 3)
    detail::fail(ErrorKind::invalid_argument, "expected BEGIN:END or BEGIN:END:STEP");
  return transform::slice(words[0], whole_number(words[1]), range[0], range[1],
                          range.size() == 3 ? range[2] : 1);
}

Transform make_split(const Words& words, Given /*given*/) {
  Words names = split_at(words[1], ',');
  Shape sizes;
  for (std::string& name : names) {
    const std::size_t equals = name.rfind('=');
    if (equals == std::string::npos) continue;
    sizes.push_back(whole_number(name.substr(equals + 1)));
    name.resize(equals);
  }
  return transform::split(words[0], names, whole_number(words[2]), sizes);
}

template <bool kTransposed>
Transform make_fold(const Words& words, Given given) {
  return transform::fold_batch_norm(words[0], words[1], {given.batch_norm_eps, kTransposed});
}

constexpr auto kTransformOptions = std::to_array<TransformOption>({
    {"--transpose", "RE", "Swap the last two axes",
     [](const Words& w, Given) { return transform::transpose(w[0]); }},
    {"--permute", "RE ORDER", "Reorder the axes: 0,2,3,1",
     [](const Words& w, Given) { return transform::permute(w[0], whole_numbers(w[1])); }},
    {"--reshape", "RE SHAPE", "Give another shape: 768,-1",
     [](const Words& w, Given) { return transform::reshape(w[0], whole_numbers(w[1])); }},
    {"--slice", "RE AXIS RANGE", "Keep BEGIN:END[:STEP] of an axis", make_slice},
    {"--split", "RE NAMES AXIS", "Cut into equal parts q,k,v or sized ones q=8,k=2,v=2",
     make_split},
    {"--concatenate", "RE OTHERS TO AXIS", "Join each with OTHERS, such as k,v, and call it TO",
     [](const Words& w, Given) {
       return transform::concatenate(w[0], split_at(w[1], ','), w[2], whole_number(w[3]));
     }},
    {"--fold-weight-norm", "RE", "Make the weights that weight norms stand for; '' is all",
     [](const Words& w, Given) { return transform::fold_weight_norm(w[0]); }},
    {"--fold-batch-norm", "RE TO", "Fold into each layer RE its norm TO: 'conv(\\d)$' 'bn$1'",
     make_fold<false>},
    {"--fold-batch-norm-transposed", "RE TO", "The same, for transposed convolutions",
     make_fold<true>},
    {"--merge-lora", "PATH", "Add the LoRA in a folder of PEFT's",
     [](const Words& w, Given given) {
       return detail::merge_lora_from(w[0], given.lora_scale, open_anywhere);
     }},
    {"--quantize", "RE TYPE", "To int8 with scales, or GGUF's Q8_0, Q4_0, Q4_1, Q5_0 or Q5_1",
     [](const Words& w, Given) { return transform::quantize(w[0], w[1]); }},
});

}  // namespace

std::span<const TransformOption> transform_options() { return kTransformOptions; }

std::vector<Transform> make_transforms(const TransformArguments& arguments) {
  std::vector<Transform> transforms;
  for (const auto& [option, words] : arguments.rules) {
    try {
      transforms.push_back(option->make(words, arguments));
    } catch (const Error& error) {
      detail::rethrow_in(option->name, error);
    }
  }
  return transforms;
}

Words split_at(std::string_view text, char separator) {
  Words words;
  for (std::size_t begin = 0; !text.empty() && begin <= text.size();) {
    const std::size_t end = std::min(text.find(separator, begin), text.size());
    words.emplace_back(text.substr(begin, end - begin));
    begin = end + 1;
  }
  return words;
}

}  // namespace statedict::cli
