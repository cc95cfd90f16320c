// Loading, saving and comparing.
#include <algorithm>

#include "c/answers.hpp"
#include "c/arguments.hpp"
#include "c/checkpoint.hpp"
#include "c/places.hpp"

namespace statedict::detail {

// Their linkage makes these the functions that statedict.h declares outside any namespace.
// GCC does not carry the visibility over from those declarations.
extern "C" {

STATEDICT_API statedict_status statedict_load(const statedict_checkpoint* checkpoint,
                                              const statedict_tensor* tensors, size_t count,
                                              const statedict_options* options) {
  return guarded([&] {
    expect_given(checkpoint, "the checkpoint");
    Bindings model = bindings_from(tensors, count);
    LoadReport report = statedict::load(model, checkpoint->checkpoint, load_options_from(options));
    if (!report.missing.empty()) report.notes.push_back("missing: " + list_text(report.missing));
    return answer(STATEDICT_OK, remarks_of(std::move(report)));
  });
}

STATEDICT_API statedict_status statedict_save(const char* path, const statedict_tensor* tensors,
                                              size_t tensor_count, const statedict_value* values,
                                              size_t value_count,
                                              const statedict_options* options) {
  return guarded([&] {
    expect_given(path, "the path");
    if (tensor_count > 0) expect_given(tensors, "the list of tensors");
    if (value_count > 0) expect_given(values, "the list of values");
    statedict::Dict dict;
    for (const statedict_tensor& tensor : std::span(tensors, tensor_count))
      add_tensor(dict, tensor);
    for (const statedict_value& value : std::span(values, value_count)) add_value(dict, value);
    return answer(STATEDICT_OK,
                  remarks_of(statedict::save(place_from(path), dict, save_options_from(options))));
  });
}

STATEDICT_API statedict_status statedict_compare(const statedict_checkpoint* reference,
                                                 const statedict_tensor* tensors, size_t count,
                                                 double rtol, double atol,
                                                 const statedict_options* options) {
  return guarded([&] {
    expect_given(reference, "the reference");
    const Bindings actual = bindings_from(tensors, count);
    CompareOptions own = compare_options_from(options);
    if (!(rtol < 0)) own.rtol = rtol;
    if (!(atol < 0)) own.atol = atol;
    Comparison result = statedict::compare(actual, reference->checkpoint, own);
    // The reference may hold more than was asked about.
    std::erase_if(result.values, [](const Difference& value) {
      return value.kind == Difference::Kind::only_expected;
    });
    result.passed =
        !result.values.empty() && std::ranges::all_of(result.values, [](const Difference& value) {
          return value.kind == Difference::Kind::none;
        });
    return answer(result.passed ? STATEDICT_OK : STATEDICT_DIFFERENT, result.text());
  });
}

}  // extern "C"

}  // namespace statedict::detail
