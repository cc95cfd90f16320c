// Following a channel.
#include "c/answers.hpp"
#include "c/arguments.hpp"
#include "c/places.hpp"
#include "statedict/channel.hpp"

// NOLINTNEXTLINE(readability-identifier-naming)
struct statedict_subscriber {
  statedict::Subscriber subscriber;
};

namespace statedict::detail {
namespace {

template <class Open>
statedict_status subscribe_for_c(statedict_subscriber** made, const Open& open_channel) noexcept {
  return guarded([&] {
    expect_given(static_cast<void*>(made), "the place for the subscriber");
    *made = nullptr;
    *made = std::make_unique<statedict_subscriber>(statedict_subscriber{open_channel().subscribe()})
                .release();
    return answer(STATEDICT_OK, "");
  });
}

}  // namespace

extern "C" {

STATEDICT_API statedict_status statedict_subscribe_shared(const char* name,
                                                          statedict_subscriber** subscriber) {
  return subscribe_for_c(subscriber, [&] {
    expect_given(name, "the name");
    return Channel::shared(name);
  });
}

STATEDICT_API statedict_status statedict_subscribe_stored(const char* path,
                                                          statedict_subscriber** subscriber) {
  return subscribe_for_c(subscriber, [&] { return Channel::stored(place_from(path)); });
}

STATEDICT_API statedict_status statedict_update(statedict_subscriber* subscriber,
                                                const statedict_tensor* tensors, size_t count,
                                                double seconds, const statedict_options* options,
                                                uint64_t* version) {
  return guarded([&] {
    expect_given(subscriber, "the subscriber");
    Bindings model = bindings_from(tensors, count);
    const std::optional<std::uint64_t> loaded = subscriber->subscriber.wait(
        model, std::chrono::duration<double>(seconds), load_options_from(options));
    if (loaded && version != nullptr) *version = *loaded;
    return answer(loaded ? STATEDICT_OK : STATEDICT_NOTHING_NEW, "");
  });
}

STATEDICT_API void statedict_unsubscribe(statedict_subscriber* subscriber) { delete subscriber; }

}  // extern "C"

}  // namespace statedict::detail
