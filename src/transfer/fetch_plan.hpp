// Works out which ranges of remote files a transfer will read.
#pragma once

#include <map>
#include <vector>

#include "tensor/lazy_tensor.hpp"

namespace statedict::detail {

struct Fetch {
  const RemoteSource* file;
  RemoteSource::Range range;

  [[nodiscard]] std::uint64_t bytes() const { return range.second - range.first; }
};

/// A long range that is read once, from start to end, passes through memory on its way to the
/// destination, for as long as the plan lives. The rest is fetched beforehand, and kept.
class FetchPlan {
 public:
  FetchPlan() = default;
  FetchPlan(const FetchPlan&) = delete;
  FetchPlan& operator=(const FetchPlan&) = delete;
  ~FetchPlan();

  /// With `checks`, a storage is wanted whole while its checksum is still to be checked.
  void add(const LazyTensor& tensor, bool checks, bool keeps);

  /// What to fetch beforehand, in requests of a size that keeps every connection busy.
  [[nodiscard]] std::vector<Fetch> requests();

  /// The threads that the ranges which pass through need, since each waits for its own.
  [[nodiscard]] unsigned threads() const {
    return passing_.empty() ? 0 : passing_[0].file->connections();
  }

 private:
  struct Want {
    RemoteSource::Range range;
    bool keeps;
  };

  std::vector<RemoteSource::Range> let_pass(const RemoteSource& file, std::vector<Want>& wants);

  std::map<const RemoteSource*, std::vector<Want>> wanted_;
  std::vector<Fetch> passing_;
};

/// False only if it surely reads nothing remote.
bool may_be_remote(const LazyTensor& tensor);

}  // namespace statedict::detail
