// Lets other Python threads run during a call, and takes the GIL back afterwards.
//
// Once the interpreter is exiting, it ends any other thread that asks for the GIL by unwinding its
// stack. That would run destructors of Python objects without the GIL, or pass through a function
// that may not throw, and abort the process. Such a thread sleeps here instead, as it does by
// itself from Python 3.14 on.
#pragma once

#include <nanobind/nanobind.h>

#include <chrono>
#include <thread>

namespace statedict::python {

/// Calls `take`, which asks for the GIL, and never returns if the interpreter ends the thread.
template <class Take>
void take_gil(const Take& take) {
  struct Sleeper {
    bool is_unwinding = true;
    ~Sleeper() {
      while (is_unwinding) std::this_thread::sleep_for(std::chrono::hours(1));
    }
  } sleeper;
  take();
  sleeper.is_unwinding = false;
}

class WithoutGil {
 public:
  WithoutGil() = default;
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil() {
    take_gil([this] { PyEval_RestoreThread(state_); });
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
  WithGil() {
    take_gil([this] { state_ = PyGILState_Ensure(); });
  }
  WithGil(const WithGil&) = delete;
  WithGil& operator=(const WithGil&) = delete;
  ~WithGil() { PyGILState_Release(state_); }

 private:
  PyGILState_STATE state_{};
};

}  // namespace statedict::python
