#include "os/process.hpp"

#include <cxxabi.h>
#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <memory>
#include <new>

namespace statedict::detail {

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

void survive_file_size_limit() { std::signal(SIGXFSZ, SIG_IGN); }

void watch_forks(void (*before)(), void (*after)()) {
  if (pthread_atfork(before, after, after) != 0) throw std::bad_alloc();
}

std::string demangle(const char* name) {
  const std::unique_ptr<char, void (*)(void*)> text(
      abi::__cxa_demangle(name, nullptr, nullptr, nullptr), std::free);
  return text ? text.get() : name;
}

}  // namespace statedict::detail
