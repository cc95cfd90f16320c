// Lets other Python threads run during a call, and takes the GIL back afterwards.
//
// Once the interpreter is exiting, it ends any other thread that asks for the GIL by unwinding its
// stack. That would run destructors of Python objects without the GIL, or pass through a function
// that may not throw, and abort the process. Such a thread sleeps here instead, as it does by
// itself from Python 3.14 on. Any Python function may ask for the GIL anew, so use `call` for them.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <exception>
#include <thread>
#include <utility>

namespace statedict::python {

/// Does `work`, which may ask for the GIL, and never returns if the interpreter ends the thread.
template <class Work>
auto may_take_gil(const Work& work) {
  struct Sleeper {
    int exceptions = std::uncaught_exceptions();
    bool has_returned = false;
    ~Sleeper() {
      // The end of a thread unwinds without a C++ exception.
      while (!has_returned && std::uncaught_exceptions() == exceptions) {
        std::this_thread::sleep_for(std::chrono::hours(1));
      }
    }
  } sleeper;
  auto result = work();
  sleeper.has_returned = true;
  return result;
}

template <class Function, class... Arguments>
nanobind::object call(const Function& function, Arguments&&... arguments) {
  return may_take_gil([&] { return function(std::forward<Arguments>(arguments)...); });
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    may_take_gil([this] {
      PyEval_RestoreThread(state_);
      return true;
    });
  }

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

template <class Work>
auto without_gil(const Work& work) {
  const WithoutGil released;
  return work();
}

class WithGil {
 public:
  WithGil() = default;
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_ = may_take_gil([] { return PyGILState_Ensure(); });
};

}  // namespace statedict::python
