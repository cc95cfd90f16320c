#include "os/process.hpp"

#include <pthread.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <new>

namespace statedict::detail {

std::vector<std::string> start_command(int argc, char** argv) {
  std::signal(SIGXFSZ, SIG_IGN);
  return {argv + (argc > 0 ? 1 : 0), argv + argc};
}

std::string environment_variable(const char* name) {
  const char* const value = std::getenv(name);
  return value == nullptr ? "" : value;
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

std::FILE* open_stdio(const std::string& path, bool for_writing) {
  return std::fopen(path.c_str(), for_writing ? "wb" : "rb");
}

void watch_forks(void (*before)(), void (*after)()) {
  if (pthread_atfork(before, after, after) != 0) throw std::bad_alloc();
}

}  // namespace statedict::detail
