#include "llama/importance.hpp"

#include <algorithm>
#include <cmath>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/gguf/types.hpp"
#include "io/bytes.hpp"
#include "io/file_source.hpp"
#include "io/local_store.hpp"
#include "io/sources.hpp"
#include "os/paths.hpp"
#include "statedict/open.hpp"
#include "tensor/internal.hpp"
#include "transfer/read.hpp"

namespace statedict::detail {

ImportanceMatrix::ImportanceMatrix(const std::filesystem::path& path) {
  try {
    const SourcePtr file = file_source(path);
    if (read_string(*file, 0, std::min<std::uint64_t>(file->size(), 4)) == gguf::kMagic) {
      read_tensors(path);
    } else if (file->size() <= Limits().header_bytes) {
      read_first_format(read_string(*file, 0, file->size()));
    }
    if (sums_.empty()) fail(ErrorKind::corrupt, "it is no file of llama-imatrix");
  } catch (const Error& error) {
    rethrow_in("imatrix " + shown_path(path_text(path)), error);
  }
}

// The counts beside the sums would only scale whole rows, which changes no choice.
void ImportanceMatrix::read_tensors(const std::filesystem::path& path) {
  constexpr std::string_view kEnd = ".in_sum2";
  const Checkpoint file = open(path);
  for (const Entry& entry : file.entries()) {
    if (!entry.name().ends_with(kEnd)) continue;
    sums_[entry.name().substr(0, entry.name().size() - kEnd.size())] =
        read_tensor(entry.name(), Internal::tensor(entry), DType::float32).to_vector<float>();
  }
}

// A count of entries, and for each its name, a count of calls, and its numbers.
void ImportanceMatrix::read_first_format(std::string_view bytes) {
  const auto take = [&](std::uint64_t size) {
    if (size > bytes.size()) fail(ErrorKind::corrupt, "it is no whole file of llama-imatrix");
    return std::exchange(bytes, bytes.substr(size)).substr(0, size);
  };
  const auto count = [&] { return std::uint64_t{little_endian<std::uint32_t>(take(4))}; };
  for (std::uint64_t left = count(); left > 0; --left) {
    std::vector<float>& sums = sums_[std::string(take(count()))];
    count();
    const std::string_view numbers = take(count() * sizeof(float));
    sums.resize(numbers.size() / sizeof(float));
    std::ranges::copy(numbers, reinterpret_cast<char*>(sums.data()));
  }
}

Importance ImportanceMatrix::of(std::string_view name, const LazyTensor& tensor) const {
  const auto found = sums_.find(name);
  if (found == sums_.end() || tensor.numel() == 0) return nullptr;
  std::vector<float> sums = found->second;
  const std::int64_t width = tensor.shape.back();
  if (std::ssize(sums) != tensor.numel() / tensor.shape[tensor.shape.size() - 2]) {
    fail(ErrorKind::mismatch,
         "the imatrix has {} numbers for {}, which is {}; it is another model's", sums.size(),
         printable(name), shape_text(tensor.shape));
  }
  if (!std::ranges::all_of(sums, [](float sum) { return sum >= 0 && std::isfinite(sum); }))
    fail(ErrorKind::corrupt, "the imatrix of {} is negative or not finite", printable(name));
  // An expert that no token reached has only zeros, and its columns then count alike.
  constexpr float kLeast = 1e-9F;
  for (auto row = sums.begin(); row != sums.end(); row += width) {
    const float most = *std::max_element(row, row + width);
    std::for_each(row, row + width,
                  [&](float& sum) { sum = most > 0 ? std::max(sum / most, kLeast) : 1; });
  }
  return std::make_shared<std::vector<float>>(std::move(sums));
}

}  // namespace statedict::detail
