// An object for each thread.
#pragma once

#include <new>

#ifdef __MINGW32__
#include <pthread.h>
#endif

namespace statedict::detail {

/// The calling thread's `T`. It is null without memory, and once the thread's objects are gone: a
/// static object's destructor runs after them.
template <class T>
T* thread_object() noexcept {
#ifdef __MINGW32__
  // MinGW frees the memory of a `thread_local` before it runs the destructor.
  static const pthread_key_t key = [] {
    pthread_key_t made{};
    pthread_key_create(&made, [](void* object) { delete static_cast<T*>(object); });
    return made;
  }();
  if (pthread_getspecific(key) == nullptr) pthread_setspecific(key, new (std::nothrow) T());
  return static_cast<T*>(pthread_getspecific(key));
#else
  thread_local bool gone = false;
  struct Watched : T {
    ~Watched() { gone = true; }
  };
  if (gone) return nullptr;
  thread_local Watched object{};
  return &object;
#endif
}

}  // namespace statedict::detail
