#include "c/checkpoint.hpp"

#include "base/fail.hpp"
#include "c/answers.hpp"
#include "c/arguments.hpp"
#include "c/places.hpp"
#include "model/layouts.hpp"
#include "steps/driver.hpp"
#include "tensor/blocks.hpp"
#include "transfer/read.hpp"
#include "tree/repr.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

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
  } else if (const auto* text = value.get<String>();
             text != nullptr && text->find('\0') == std::string::npos) {
    listed = {listed.name, STATEDICT_TEXT, 0, 0, owner.keep(*text)};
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
      own->positions.emplace(entry.name(), own->stored.size());
      statedict_tensor& stored = own->stored.emplace_back(own->tensors.back());
      stored.bytes = stored_bytes(*Internal::tensor(entry));
      if (!entry.quantization().empty()) stored.dtype = own->keep(entry.quantization());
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

template <class Derive>
statedict_status derive_for_c(const statedict_checkpoint* source, statedict_checkpoint** opened,
                              const Derive& derive) noexcept {
  return open_for_c(opened, [&] {
    expect_given(source, "the checkpoint");
    return derive(source->checkpoint);
  });
}

// In row-major order, and without a copy if it lies so in a file.
TensorView stored_view(const Entry& entry) {
  const TensorPtr stored = shared(as_stored(*Internal::tensor(entry), false));
  const std::optional<TensorView> mapped =
      stored->is_one_run() ? map_tensor(*stored) : std::nullopt;
  if (!mapped) return TensorView(read_tensor(entry.name(), stored, stored->dtype));
  Transfer transfer;
  transfer.check(entry.name(), stored);
  transfer.run();
  return *mapped;
}

template <class Item>
const Item* list_for_c(const std::vector<Item>* items, std::size_t* count) {
  if (count != nullptr) *count = items != nullptr ? items->size() : 0;
  return items != nullptr ? items->data() : nullptr;
}

}  // namespace

extern "C" {

STATEDICT_API statedict_status statedict_open(const char* path, const statedict_options* options,
                                              statedict_checkpoint** opened) {
  return open_for_c(opened, [&] { return open(place_from(path), open_options_from(options)); });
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

STATEDICT_API const statedict_tensor* statedict_stored_tensors(
    const statedict_checkpoint* checkpoint, size_t* count) {
  return list_for_c(checkpoint != nullptr ? &checkpoint->stored : nullptr, count);
}

STATEDICT_API statedict_status statedict_metadata(const statedict_checkpoint* checkpoint,
                                                  statedict_checkpoint** opened) {
  return derive_for_c(checkpoint, opened, std::mem_fn(&Checkpoint::metadata));
}

STATEDICT_API statedict_status statedict_config(const statedict_checkpoint* checkpoint,
                                                statedict_checkpoint** opened) {
  return derive_for_c(checkpoint, opened, std::mem_fn(&Checkpoint::config));
}

STATEDICT_API statedict_status statedict_transformed(const statedict_checkpoint* checkpoint,
                                                     const statedict_options* options,
                                                     statedict_checkpoint** opened) {
  return derive_for_c(checkpoint, opened, [&](const Checkpoint& source) {
    const SaveOptions own = save_options_from(options);
    return select(source, selection_of(own), own.transforms, own.precision,
                  {own.verify_checksums, own.threads});
  });
}

STATEDICT_API statedict_status statedict_slice(const statedict_checkpoint* checkpoint,
                                               const char* tensors, int64_t axis, int64_t begin,
                                               int64_t end, statedict_checkpoint** opened) {
  return derive_for_c(checkpoint, opened, [&](const Checkpoint& source) {
    expect_given(tensors, "the pattern");
    return transformed(source, {transform::slice(tensors, axis, begin, end)});
  });
}

STATEDICT_API statedict_status statedict_map(const statedict_checkpoint* checkpoint,
                                             const char* name, statedict_tensor* tensor) {
  return guarded([&] {
    expect_given(checkpoint, "the checkpoint");
    expect_given(name, "the name");
    expect_given(tensor, "the place for the tensor");
    const auto found = checkpoint->positions.find(name);
    if (found == checkpoint->positions.end())
      fail(ErrorKind::not_found, "the checkpoint has no tensor {}", printable(name));
    const std::size_t position = found->second;
    const std::lock_guard lock(checkpoint->mutex);
    if (!checkpoint->views.contains(position))
      checkpoint->views[position] = stored_view(checkpoint->checkpoint.entries()[position]);
    *tensor = checkpoint->stored[position];
    tensor->data = const_cast<void*>(checkpoint->views[position].data());
    return answer(STATEDICT_OK, "");
  });
}

}  // extern "C"

}  // namespace statedict::detail
