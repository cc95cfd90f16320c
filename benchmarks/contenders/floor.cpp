// Bare loops that only move a file's bytes, on every CPU that we may use. They parse nothing, and
// share only the CRC's inner loop with the library. Each job takes a file, and "crc" to also
// compute checksums.

#include <fcntl.h>
#include <libdeflate.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <filesystem>
#include <future>
#include <stdexcept>
#include <vector>

#include "base/crc32_wide.hpp"
#include "support/contender.hpp"

namespace {

using bench::Arguments;
using bench::Result;

// One task for a thread: whole huge pages, so that no two threads fault in the same one.
constexpr std::size_t kTask = std::size_t{4} << 20;
// Bytes that are worked on after the read are taken in pieces that stay in the L2 cache.
constexpr std::size_t kPiece = std::size_t{256} << 10;

void checksum(const void* data, std::size_t size) {
  std::span bytes(static_cast<const std::byte*>(data), size);
  const std::uint32_t crc = statedict::detail::take_wide_crc32(bytes, 0);
  libdeflate_crc32(crc, bytes.data(), bytes.size());
}

// It stays open until the process ends, as the memory below stays mapped.
struct File {
  explicit File(const Arguments& arguments)
      : size(std::filesystem::file_size(arguments.at(0))),
        descriptor(open(arguments[0].c_str(), O_RDONLY)),
        checksums(arguments.back() == "crc") {}

  void read(void* out, std::size_t offset, std::size_t bytes) const {
    if (pread(descriptor, out, bytes, static_cast<off_t>(offset)) != static_cast<ssize_t>(bytes)) {
      throw std::runtime_error("cannot read the file");
    }
    if (checksums) checksum(out, bytes);
  }

  std::size_t size;
  int descriptor;
  bool checksums;
};

std::byte* huge_pages(std::size_t bytes) {
  std::byte* const memory = bench::map_huge_pages(bytes + kTask);
  return memory + (kTask - reinterpret_cast<std::uintptr_t>(memory) % kTask);
}

// Calls `move(offset, bytes)` for each `piece` of `size` bytes.
template <class Move>
void in_parallel(std::size_t size, std::size_t piece, const Move& move) {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  std::atomic<std::size_t> next = 0;
  std::vector<std::future<void>> threads(static_cast<std::size_t>(CPU_COUNT(&cpus)));
  for (std::future<void>& thread : threads) {
    thread = std::async(std::launch::async, [&] {
      for (std::size_t at = next.fetch_add(kTask); at < size; at = next.fetch_add(kTask)) {
        for (const std::size_t end = std::min(at + kTask, size); at < end; at += piece) {
          move(at, std::min(piece, end - at));
        }
      }
    });
  }
  for (std::future<void>& thread : threads) thread.get();
}

void read_whole(const File& file, std::byte* out) {
  in_parallel(
      file.size, file.checksums ? kPiece : kTask,
      [&](std::size_t offset, std::size_t bytes) { file.read(out + offset, offset, bytes); });
}

Result fresh(const Arguments& arguments) {
  return bench::measure([&] {
    const File file(arguments);
    read_whole(file, huge_pages(file.size));
  });
}

Result existing(const Arguments& arguments) {
  // On some processors the kernel copies slowly to just past the start of a page, where malloc
  // points.
  constexpr std::size_t kPage = 4096;
  std::vector<std::byte> memory(std::filesystem::file_size(arguments.at(0)) + kPage, std::byte{1});
  std::byte* const out =
      memory.data() + kPage - reinterpret_cast<std::uintptr_t>(memory.data()) % kPage;
  return bench::measure([&] { read_whole(File(arguments), out); });
}

// Reads each of the files into one small buffer for each thread.
Result skim(const Arguments& arguments) {
  return bench::measure([&] {
    for (const std::string& path : arguments) {
      const File file({path});
      in_parallel(file.size, kPiece, [&](std::size_t offset, std::size_t bytes) {
        std::byte piece[kPiece];
        file.read(piece, offset, bytes);
      });
    }
  });
}

// Reads past the page cache. With "keep" it fills new memory and computes checksums, and else it
// reuses one buffer for each thread.
Result direct(const Arguments& arguments) {
  const int file = open(arguments.at(0).c_str(), O_RDONLY | O_DIRECT);
  return bench::measure([&] {
    const std::size_t size = std::filesystem::file_size(arguments[0]);
    std::byte* const kept = arguments.back() == "keep" ? huge_pages(size + kTask) : nullptr;
    in_parallel(size, kTask, [&](std::size_t offset, std::size_t bytes) {
      thread_local std::byte* const buffer = huge_pages(kTask);
      std::byte* const out = kept != nullptr ? kept + offset : buffer;
      if (pread(file, out, kTask, static_cast<off_t>(offset)) <= 0) {
        throw std::runtime_error("cannot read the file directly");
      }
      if (kept != nullptr) checksum(out, bytes);
    });
  });
}

// Takes the whole file as bfloat16, which is the upper half of a float32.
Result to_float32(const Arguments& arguments) {
  return bench::measure([&] {
    const File file(arguments);
    auto* const out = reinterpret_cast<std::uint32_t*>(huge_pages(2 * (file.size + kPiece)));
    in_parallel(file.size, kPiece, [&](std::size_t offset, std::size_t bytes) {
      std::uint16_t piece[kPiece / 2];
      file.read(piece, offset, bytes);
      std::fill(piece + bytes / 2, std::end(piece), 0);
      // A fixed count lets the compiler vectorize this at -O2.
      for (std::size_t i = 0; i < kPiece / 2; ++i) {
        out[offset / 2 + i] = std::uint32_t{piece[i]} << 16;
      }
    });
  });
}

// Reads a file, or a model folder's, and writes as many bytes as the second argument says.
Result fill(const Arguments& arguments) {
  std::filesystem::path path = arguments.at(0);
  if (is_directory(path)) path /= "model.safetensors";
  const std::size_t size = std::stoull(arguments.at(1));
  return bench::measure([&] {
    const File file({path});
    std::byte* const out = huge_pages(size);
    const std::size_t share = file.size / (size / kPiece + 1);
    in_parallel(size, kPiece, [&](std::size_t offset, std::size_t bytes) {
      std::byte piece[kPiece];
      file.read(piece, offset / kPiece * share, share);
      std::fill_n(out + offset, bytes, piece[0]);
    });
  });
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"fresh", fresh},
                     {"existing", existing},
                     {"skim", skim},
                     {"direct", direct},
                     {"float32", to_float32},
                     {"fill", fill}});
}
