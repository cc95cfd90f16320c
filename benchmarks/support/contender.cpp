#include "support/contender.hpp"

#include <fmt/core.h>
#include <libdeflate.h>
#include <sys/mman.h>

#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <stdexcept>

namespace bench {
namespace {

std::int64_t status_bytes(std::string_view key) {
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with(key)) return std::stoll(line.substr(key.size())) * 1024;
  }
  throw std::runtime_error("cannot read the memory use from /proc/self/status");
}

// A virtual machine may hand idle free memory back to its host, and the first program to take it
// again pays many times the usual price. Using and freeing some first spares every contender that.
void warm_free_memory() {
  const char* const wanted = std::getenv("STATEDICT_BENCH_WARM");
  const std::size_t bytes = wanted == nullptr ? 0 : std::stoull(wanted);
  if (bytes > 0) munmap(std::memset(map_huge_pages(bytes), 1, bytes), bytes);
}

}  // namespace

std::byte* map_huge_pages(std::size_t bytes) {
  void* const memory =
      mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) throw std::runtime_error("out of memory");
  madvise(memory, bytes, MADV_HUGEPAGE);
  return static_cast<std::byte*>(memory);
}

void Result::check(const void* data, std::size_t bytes) {
  static const bool checking = std::getenv("STATEDICT_BENCH_CHECK") != nullptr;
  if (checking) digest += libdeflate_crc32(0, data, bytes);
}

Result measure(const std::function<void()>& job) {
  warm_free_memory();
  std::ofstream("/proc/self/clear_refs") << 5;  // Forgets the peak of the preparations.
  const std::int64_t before = status_bytes("VmRSS:");
  const auto start = std::chrono::steady_clock::now();
  job();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  const std::int64_t peak = status_bytes("VmHWM:");
  return {.seconds = elapsed.count(), .peak = peak, .added = peak - before};
}

int run(int argc, char** argv,
        const std::map<std::string, std::function<Result(const Arguments&)>>& jobs) try {
  const auto job = argc < 2 ? jobs.end() : jobs.find(argv[1]);
  if (job == jobs.end()) throw std::runtime_error("no such job; `./dev bench` runs this program");
  const Result result = job->second(Arguments(argv + 2, argv + argc));
  fmt::print("{{\"seconds\": {}, \"peak\": {}, \"added\": {}, \"digest\": {}}}\n", result.seconds,
             result.peak, result.added, result.digest);
  return 0;
} catch (const std::exception& error) {
  fmt::print(stderr, "{}\n", error.what());
  return 1;
}

}  // namespace bench
