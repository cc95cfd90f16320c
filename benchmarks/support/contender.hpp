// What a C++ contender needs to take part in a row. contender.py is the same for Python.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <vector>

namespace bench {

using Arguments = std::vector<std::string>;

struct Result {
  double seconds = 0;
  std::int64_t peak = 0;   ///< The process's resident bytes at their highest.
  std::int64_t added = 0;  ///< How far that is above where the job began.
  /// The sum of the CRC-32s of the tensors that the job gave. Every contender of a row that has a
  /// digest must have the same one.
  std::uint32_t digest = 0;

  /// Counts a tensor in the digest, in the round that checks results.
  void check(const void* data, std::size_t bytes);
};

/// Address space that asks for huge pages. Throws if there is none.
std::byte* map_huge_pages(std::size_t bytes);

/// Times `job`. Whatever it makes should outlive it, as freeing is not part of any row.
Result measure(const std::function<void()>& job);

/// A contender's `main`: runs the job that the first argument names, and prints its result.
int run(int argc, char** argv,
        const std::map<std::string, std::function<Result(const Arguments&)>>& jobs);

}  // namespace bench
