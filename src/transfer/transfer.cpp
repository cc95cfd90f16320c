#include "transfer/transfer.hpp"

#include <algorithm>
#include <atomic>
#include <list>
#include <mutex>
#include <unordered_set>
#include <variant>

#include "base/fail.hpp"
#include "base/long_list.hpp"
#include "base/text.hpp"
#include "os/cpus.hpp"
#include "tensor/device.hpp"
#include "tensor/dtype.hpp"
#include "transfer/parallel.hpp"
#include "transfer/upload.hpp"
#include "transfer/worker.hpp"

namespace statedict::detail {
namespace {

// Small enough to share the work out evenly, and a multiple of a huge page.
constexpr std::int64_t kTaskBytes = std::int64_t{8} << 20;
// Lets a tensor of a few staging buffers be shared out too.
constexpr std::int64_t kDeviceTaskBytes = 2 * kScratchBytes;
// Another thread pays for its start from about this much work.
constexpr std::uint64_t kBytesPerThread = std::uint64_t{2} << 20;
constexpr std::uint64_t kTasksPerThread = 256;
// Each thread that streams holds several scratch buffers, and streaming promises bounded memory.
constexpr unsigned kMostStreamingThreads = 8;
// A thread that waits for the disk needs no CPU, and a disk needs several requests to be kept busy.
constexpr unsigned kColdThreads = 8;

// Does the steps [begin, end) of a job.
using Work = std::function<void(Worker& worker, std::int64_t begin, std::int64_t end)>;

// The job's run of elements, a scan of a storage, or other work. Nearly every task is one of the
// first two, which allocate nothing.
using Action = std::variant<std::monostate, const Storage*, const Work*>;

// Cuts each task into chunks that fit a scratch buffer.
Work in_chunks(DType dtype, Work chunk) {
  const auto step = static_cast<std::int64_t>(kScratchBytes / element_size(dtype));
  return [step, chunk = std::move(chunk)](Worker& worker, std::int64_t begin, std::int64_t end) {
    for (; begin < end; begin += step) chunk(worker, begin, std::min(end, begin + step));
  };
}

}  // namespace

class Transfer::State {
 public:
  explicit State(TransferOptions options) : options_(std::move(options)) {}

  Job open_job(std::string_view name, TensorPtr source) {
    jobs_.push_back({name, std::move(source)});
    return jobs_.size() - 1;
  }

  void admit(std::string_view name, const LazyTensor& source, DType dtype) {
    budget_.admit(name, source);
    if (!source.pieces.empty() && is_on_device(*source.pieces[0].storage)) use_device();
    if (!is_convertible(source.dtype, dtype)) {
      fail(ErrorKind::mismatch, "{}: {} does not convert to {}", printable(name),
           to_string(source.dtype), to_string(dtype));
    }
  }

  void use_device() { uses_device_ = true; }

  // Queues `steps` steps of `bytes` each for the newest job, in tasks of a multiple of `unit`.
  void add_work(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Work work) {
    add_tasks(steps, bytes, unit, &work_.emplace_back(std::move(work)));
  }

  // Queues the newest job as one run of elements into `out`.
  void add_run(const LazyTensor& source, void* out, DType dtype) {
    jobs_.back().out = static_cast<std::byte*>(out);
    jobs_.back().dtype = dtype;
    add_tasks(numel(source.shape), static_cast<std::int64_t>(element_size(dtype)), 1, {});
  }

  void reserve(std::size_t jobs) { jobs_.reserve(jobs); }

  void add_tasks(std::int64_t steps, std::int64_t bytes, std::int64_t unit, Action action) {
    if (tasks_.empty()) tasks_.reserve(jobs_.capacity());
    const std::int64_t task_bytes = uses_device_ ? kDeviceTaskBytes : kTaskBytes;
    const std::int64_t step = std::max(unit, task_bytes / bytes / unit * unit);
    for (std::int64_t begin = 0; begin < steps; begin += step) {
      const std::int64_t end = std::min(steps, begin + step);
      const auto weight = static_cast<std::uint64_t>((end - begin) * bytes);
      tasks_.push_back({jobs_.size() - 1, action, begin, end, weight});
      total_ += weight;
    }
  }

  void add_chunks(const LazyTensor& source, DType dtype, Work chunk) {
    if (source.pieces.empty()) return;
    streams_ = true;
    // A tensor that reads whole is one task, or each thread would compute all of it.
    add_work(source.numel(), static_cast<std::int64_t>(element_size(dtype)),
             source.reads_whole() ? source.numel() : 1, in_chunks(dtype, std::move(chunk)));
  }

  void add_move(Move move) {
    const auto size = static_cast<std::int64_t>(element_size(move.dtype));
    if (move.axes.empty()) move.axes.push_back({1, 1, 1});
    const std::int64_t steps = move.axes[0].extent;
    const std::int64_t unit = move.piece->storage->reads_whole() ? steps
                              : move.axes[0].to == 1             ? kBand
                                                                 : 1;
    const std::int64_t bytes = element_count(move.axes) / steps * size;
    add_work(steps, bytes, unit,
             [move = std::move(move), steps](Worker& worker, std::int64_t begin, std::int64_t end) {
               end - begin == steps ? worker.move(move)
                                    : worker.move(move.part(0, begin, end - begin));
             });
  }

  Job add_scan(std::string_view name, TensorPtr source, bool everything) {
    const LazyTensor& tensor = *source;
    const Job job = open_job(name, std::move(source));
    if (tensor.failure || !tensor.is_stored()) budget_.admit(name, tensor);
    const ChecksumLedger ledger(options_.verify_checksums);
    for (const Piece& piece : tensor.pieces) {
      const Storage& storage = *piece.storage;
      if (!everything && storage.is_stored() && !ledger.wants(storage)) {
        if (storage.source() != nullptr) sources_.insert(storage.source());
        continue;
      }
      if (piece.storage.use_count() > 1 && !scanned_.insert(&storage).second) continue;
      const auto size = static_cast<std::int64_t>(storage.size());
      add_tasks(size, 1, storage.reads_whole() ? size : 1, &storage);
    }
    return job;
  }

  void run() {
    if (!tasks_.empty()) run_tasks();
    for (const Source* source : sources_) source->check_unchanged();
    if (options_.progress) options_.progress(total_, total_);
  }

  [[nodiscard]] Losses losses(Job job) const { return jobs_[job].losses; }

 private:
  struct JobState {
    std::string_view name;
    TensorPtr source;  // Keeps alive what the job's work and the ledger point at.
    Losses losses = {};
    std::byte* out = nullptr;  // Where a run goes, and as what.
    DType dtype = DType::float32;
  };
  struct Task {
    Job job;
    Action action;
    std::int64_t begin;
    std::int64_t end;
    std::uint64_t bytes;
  };

  void run_tasks() {
    const unsigned threads = thread_count();
    std::vector<Worker> workers;
    workers.reserve(threads);
    for (unsigned i = 0; i < threads; ++i) workers.emplace_back(options_.verify_checksums);
    std::atomic<std::uint64_t> done = 0;
    run_parallel(tasks_.size(), threads, [&](unsigned thread, std::size_t index) {
      const Task& task = tasks_[index];
      run_task(workers[thread], task);
      if (!options_.progress) return;
      const std::uint64_t now = done += task.bytes;
      if (thread == 0 && now < total_) options_.progress(now, total_);
    });
    settle(workers);
  }

  [[nodiscard]] unsigned thread_count() const {
    const std::uint64_t useful =
        std::max(total_ / kBytesPerThread, tasks_.size() / kTasksPerThread);
    if (useful <= 1) return 1;
    unsigned allowed = options_.threads;
    if (allowed == 0) {
      allowed = std::min(usable_cpus(), streams_ ? kMostStreamingThreads : ~0U);
      if (allowed < kColdThreads && useful > allowed && waits_for_disk()) allowed = kColdThreads;
    }
    // Double buffering: one thread waits for the device, and needs no CPU, while the other reads.
    if (uses_device_) allowed = std::max(allowed, 2U);
    return static_cast<unsigned>(std::min<std::uint64_t>(allowed, useful));
  }

  // Judged by the file of the middle task.
  [[nodiscard]] bool waits_for_disk() const {
    const LazyTensor& tensor = *jobs_[tasks_[tasks_.size() / 2].job].source;
    const Source* const file = tensor.pieces.empty() ? nullptr : tensor.pieces[0].storage->source();
    return file != nullptr && file->is_cold();
  }

  void run_task(Worker& worker, const Task& task) {
    JobState& job = jobs_[task.job];
    worker.begin(task.job, job.name);
    try {
      if (const auto* work = std::get_if<const Work*>(&task.action)) {
        (**work)(worker, task.begin, task.end);
      } else if (const auto* storage = std::get_if<const Storage*>(&task.action)) {
        worker.scan(**storage, task.begin, task.end);
      } else {
        worker.read_into(*job.source, task.begin, task.end - task.begin, job.dtype,
                         job.out + task.begin * element_size(job.dtype));
      }
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::checksum) throw;  // It names the tensor already.
      rethrow_in(printable(job.name), error);
    }
    const Losses losses = worker.take_losses();
    if (losses.overflowed == 0 && losses.inexact == 0) return;
    const std::lock_guard lock(losses_mutex_);
    job.losses += losses;
  }

  void settle(std::vector<Worker>& workers) {
    ChecksumLedger& ledger = workers[0].ledger();
    for (std::size_t i = 1; i < workers.size(); ++i) ledger.take_over(workers[i].ledger());
    std::vector<ChecksumLedger::Record> gaps = ledger.gaps(kTaskBytes);
    run_parallel(gaps.size(), workers.size(), [&](unsigned thread, std::size_t index) {
      CrcSegment& gap = gaps[index].segment;
      gap.crc = workers[thread].checksum(*gaps[index].storage, gap.begin, gap.end);
    });
    for (const ChecksumLedger::Record& gap : gaps) ledger.add(gap);
    ledger.settle();

    for (const Worker& worker : workers) {
      sources_.insert(worker.sources().begin(), worker.sources().end());
    }
  }

  TransferOptions options_;
  ReadBudget budget_;
  LongList<JobState> jobs_;
  std::list<Work> work_;
  LongList<Task> tasks_;
  std::unordered_set<const Storage*> scanned_;
  std::unordered_set<const Source*> sources_;
  std::uint64_t total_ = 0;
  bool streams_ = false;
  bool uses_device_ = false;
  std::mutex losses_mutex_;
};

Transfer::Transfer(TransferOptions options) : state_(std::make_unique<State>(std::move(options))) {}
Transfer::~Transfer() = default;

void Transfer::reserve(std::size_t jobs) { state_->reserve(jobs); }

Transfer::Job Transfer::copy(std::string_view name, TensorPtr source, Buffer destination) {
  const LazyTensor& tensor = *source;
  state_->admit(name, tensor, destination.dtype);
  if (destination.shape != tensor.shape) {
    fail(ErrorKind::mismatch, "{}: {} cannot be written to {}", printable(name),
         shape_text(tensor.shape), shape_text(destination.shape));
  }
  const Job job = state_->open_job(name, std::move(source));
  if (destination.strides.empty() && !destination.device && is_one_run(tensor) &&
      !tensor.reads_whole()) {
    state_->add_run(tensor, destination.data, destination.dtype);
    return job;
  }
  destination.strides = validated_strides(destination.shape, destination.strides);
  if (destination.device) {
    state_->use_device();
    const DType dtype = destination.dtype;
    state_->add_chunks(tensor, dtype,
                       [upload = Upload(tensor, std::move(destination))](
                           Worker& worker, std::int64_t begin, std::int64_t end) {
                         upload.send(worker, begin, end - begin);
                       });
  } else {
    for (const Piece& piece : tensor.pieces) state_->add_move(move_of(tensor, piece, destination));
  }
  return job;
}

Transfer::Job Transfer::stream(std::string_view name, TensorPtr source, DType dtype,
                               std::function<void(const Chunk&)> consume) {
  const LazyTensor& tensor = *source;
  state_->admit(name, tensor, dtype);
  const Job job = state_->open_job(name, std::move(source));
  state_->add_chunks(
      tensor, dtype,
      [&tensor, dtype, consume = std::move(consume)](Worker& worker, std::int64_t begin,
                                                     std::int64_t end) {
        Scratch scratch(worker.pool());
        consume({begin, end - begin, worker.read(tensor, begin, end - begin, dtype, scratch)});
      });
  return job;
}

Transfer::Job Transfer::stream_pair(std::string_view name, TensorPtr a, TensorPtr b,
                                    std::function<void(const Chunk& a, const Chunk& b)> consume) {
  state_->admit(name, *a, a->dtype);
  state_->admit(name, *b, b->dtype);
  const Job job = state_->open_job(name, a);
  const LazyTensor& pacer = b->reads_whole() ? *b : *a;
  const DType wider = element_size(a->dtype) < element_size(b->dtype) ? b->dtype : a->dtype;
  state_->add_chunks(pacer, wider,
                     [a = std::move(a), b = std::move(b), consume = std::move(consume)](
                         Worker& worker, std::int64_t begin, std::int64_t end) {
                       const std::int64_t count = end - begin;
                       Scratch for_a(worker.pool());
                       Scratch for_b(worker.pool());
                       consume({begin, count, worker.read(*a, begin, count, a->dtype, for_a)},
                               {begin, count, worker.read(*b, begin, count, b->dtype, for_b)});
                     });
  return job;
}

Transfer::Job Transfer::check(std::string_view name, TensorPtr source) {
  return state_->add_scan(name, std::move(source), false);
}

Transfer::Job Transfer::verify(std::string_view name, TensorPtr source) {
  return state_->add_scan(name, std::move(source), true);
}

void Transfer::run() { state_->run(); }

Losses Transfer::losses(Job job) const { return state_->losses(job); }

}  // namespace statedict::detail
