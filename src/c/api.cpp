#include <algorithm>
#include <deque>
#include <new>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "c/arguments.hpp"
#include "os/paths.hpp"
#include "os/thread_objects.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
struct statedict_checkpoint {
  statedict::Checkpoint checkpoint;
  std::vector<statedict_tensor> tensors = {};
  std::vector<statedict_value> values = {};
  std::deque<std::string> texts = {};  // What the two lists point at.

  const char* keep(std::string_view text) { return texts.emplace_back(text).c_str(); }
};

namespace statedict::detail {
namespace {

struct Message {
  std::string text;
  bool is_lost = false;
};

statedict_status status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::io:
      return STATEDICT_ERROR_IO;
    case ErrorKind::unsupported:
      return STATEDICT_ERROR_UNSUPPORTED;
    case ErrorKind::corrupt:
      return STATEDICT_ERROR_CORRUPT;
    case ErrorKind::checksum:
      return STATEDICT_ERROR_CHECKSUM;
    case ErrorKind::not_found:
      return STATEDICT_ERROR_NOT_FOUND;
    case ErrorKind::mismatch:
      return STATEDICT_ERROR_MISMATCH;
    case ErrorKind::range:
      return STATEDICT_ERROR_RANGE;
    case ErrorKind::limit:
      return STATEDICT_ERROR_LIMIT;
    case ErrorKind::invalid_argument:
      return STATEDICT_ERROR_INVALID_ARGUMENT;
    case ErrorKind::device:
      break;
  }
  return STATEDICT_ERROR_OTHER;
}

statedict_status answer(statedict_status status, std::string_view text) noexcept {
  Message* const message = thread_object<Message>();
  if (message == nullptr) return status;
  try {
    message->is_lost = false;
    message->text = text;
  } catch (const std::bad_alloc&) {
    message->is_lost = true;
  }
  return status;
}

template <class Call>
statedict_status guarded(const Call& call) noexcept {
  try {
    return call();
  } catch (const Error& error) {
    return answer(status_for(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return answer(STATEDICT_ERROR_LIMIT, "out of memory");
  } catch (const std::exception& error) {
    return answer(STATEDICT_ERROR_OTHER, error.what());
  } catch (...) {
    return answer(STATEDICT_ERROR_OTHER, "an unknown error");
  }
}

std::string lines_of(std::span<const std::string> notes) {
  std::string text;
  for (const std::string& note : notes) text.append(text.empty() ? "" : "\n").append(note);
  return text;
}

template <class Report>
std::string remarks_of(Report report) {
  for (const auto& [name, count] : report.underflowed)
    report.notes.push_back(
        fmt::format("{}: {} underflowed", printable(name), count_text(count, "value")));
  return lines_of(report.notes);
}

statedict_value listed_value(const Leaf& leaf, statedict_checkpoint& owner) {
  constexpr std::size_t kLongestOther = 2000;
  statedict_value listed{owner.keep(leaf.name), STATEDICT_NONE, 0, 0, ""};
  const Value& value = *leaf.value;
  if (const auto* flag = value.get<bool>()) {
    listed = {listed.name, STATEDICT_BOOLEAN, *flag ? 1 : 0, 0, ""};
  } else if (const auto* integer = value.get<std::int64_t>()) {
    listed = {listed.name, STATEDICT_INTEGER, *integer, static_cast<double>(*integer), ""};
  } else if (const auto* real = value.get<double>()) {
    listed = {listed.name, STATEDICT_REAL, 0, *real, ""};
  } else if (const auto* text = value.get<std::string>();
             text != nullptr && text->find('\0') == std::string::npos) {
    listed = {listed.name, STATEDICT_TEXT, 0, 0, text->c_str()};
  } else if (value.get<None>() == nullptr) {
    listed = {listed.name, STATEDICT_OTHER, 0, 0, owner.keep(repr(value, kLongestOther))};
  }
  return listed;
}

template <class Open>
statedict_status open_for_c(statedict_checkpoint** opened, const Open& open_it) noexcept {
  return guarded([&] {
    expect_given(static_cast<void*>(opened), "the place for the checkpoint");
    *opened = nullptr;
    auto own = std::make_unique<statedict_checkpoint>();
    own->checkpoint = open_it();
    for (const Entry& entry : own->checkpoint.entries()) {
      own->tensors.push_back({entry.name().c_str(), own->keep(to_string(entry.dtype())),
                              entry.shape().size(), entry.shape().data(), nullptr,
                              static_cast<std::size_t>(Internal::tensor(entry)->nbytes())});
    }
    for (const Leaf& leaf : Internal::subtree(own->checkpoint).names().leaves) {
      if (leaf.value->get<TensorValue>() == nullptr)
        own->values.push_back(listed_value(leaf, *own));
    }
    const std::string notes = lines_of(own->checkpoint.notes());
    *opened = own.release();
    return answer(STATEDICT_OK, notes);
  });
}

template <class Item>
const Item* list_for_c(const std::vector<Item>* items, std::size_t* count) {
  if (count != nullptr) *count = items != nullptr ? items->size() : 0;
  return items != nullptr ? items->data() : nullptr;
}

}  // namespace

// Their linkage makes these the functions that statedict.h declares outside any namespace.
// GCC does not carry the visibility over from those declarations.
extern "C" {

STATEDICT_API const char* statedict_message() {
  const Message* const message = thread_object<Message>();
  return message == nullptr || message->is_lost ? "there is no memory for the message"
                                                : message->text.c_str();
}

STATEDICT_API statedict_status statedict_open(const char* path, const statedict_options* options,
                                              statedict_checkpoint** opened) {
  return open_for_c(opened, [&] {
    expect_given(path, "the path");
    return open(path_from(path), open_options_from(options));
  });
}

STATEDICT_API statedict_status statedict_open_bytes(const void* bytes, size_t size,
                                                    const statedict_options* options,
                                                    statedict_checkpoint** opened) {
  return open_for_c(opened, [&] {
    if (size > 0) expect_given(bytes, "the pointer to the bytes");
    return open(std::span(static_cast<const std::byte*>(bytes), size), open_options_from(options));
  });
}

STATEDICT_API void statedict_close(statedict_checkpoint* checkpoint) { delete checkpoint; }

STATEDICT_API const statedict_tensor* statedict_tensors(const statedict_checkpoint* checkpoint,
                                                        size_t* count) {
  return list_for_c(checkpoint != nullptr ? &checkpoint->tensors : nullptr, count);
}

STATEDICT_API const statedict_value* statedict_values(const statedict_checkpoint* checkpoint,
                                                      size_t* count) {
  return list_for_c(checkpoint != nullptr ? &checkpoint->values : nullptr, count);
}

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
    for (const statedict_tensor& tensor : std::span(tensors, tensor_count)) {
      Buffer buffer = buffer_from(tensor);
      dict.add(std::string(tensor.name), std::move(buffer));
    }
    for (const statedict_value& value : std::span(values, value_count)) add_value(dict, value);
    return answer(STATEDICT_OK,
                  remarks_of(statedict::save(path_from(path), dict, save_options_from(options))));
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
