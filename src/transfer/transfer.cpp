#include "transfer/transfer.hpp"

#include <algorithm>
#include <map>
#include <mutex>
#include <unordered_set>

#include "base/address_index.hpp"
#include "base/fail.hpp"
#include "base/text.hpp"
#include "os/cpus.hpp"
#include "tensor/device.hpp"
#include "tensor/dtype.hpp"
#include "transfer/batch.hpp"
#include "transfer/fetch_plan.hpp"
#include "transfer/job_plans.hpp"
#include "transfer/workers.hpp"

namespace statedict::detail {
namespace {

// Another thread pays for its start from about this much work.
constexpr std::uint64_t kBytesPerThread = std::uint64_t{2} << 20;
constexpr std::uint64_t kTasksPerThread = 256;
constexpr std::size_t kOpeningsPerThread = 8;
// A thread that waits for the disk needs no CPU, and a disk needs several requests to be kept busy.
constexpr unsigned kColdThreads = 12;
// For progress: fetching a byte takes about this many times as long as moving it.
constexpr std::uint64_t kFetchWeight = 16;

// Whether any part of it can be read at any time. Such a job needs no planning.
bool is_random_access(const LazyTensor& tensor) {
  return std::ranges::none_of(tensor.pieces, [](const Piece& piece) {
    return piece.storage->as_derived() != nullptr || is_sequential(*piece.storage);
  });
}

bool is_plain_run(const LazyTensor& tensor) {
  return tensor.is_one_run() && is_random_access(tensor);
}

}  // namespace

class Transfer::State {
 public:
  // Finds what a job must hold, and returns what adds its tasks.
  using Plan = std::function<AddTasks(HoldFinder&)>;

  explicit State(TransferOptions options) : options_(std::move(options)) {}

  void reserve(std::size_t jobs) { jobs_.reserve(jobs); }
  void write_past_cache() { options_.writes_past_cache = true; }

  void admit(std::string_view name, const LazyTensor& source, DType dtype) {
    budget_.admit(name, source);
    if (!is_convertible(source.dtype, dtype)) {
      fail(ErrorKind::mismatch, "{}: {} does not convert to {}", printable(name),
           to_string(source.dtype), to_string(dtype));
    }
  }

  Job open_job(std::string_view name, TensorPtr source, bool keeps = false) {
    if (!source->pieces.empty() && is_on_device(*source->pieces[0].storage)) tasks_.use_device();
    expect_reading(source, keeps);
    jobs_.push_back({name, std::move(source)});
    tasks_.start_job(jobs_.size() - 1);
    return jobs_.size() - 1;
  }

  void expect_reading(const TensorPtr& tensor, bool keeps = false) {
    if (may_be_remote(*tensor)) maybe_remote_.emplace_back(tensor, keeps);
  }

  // The tasks of the jobs that hold nothing.
  TaskList& tasks() { return tasks_; }

  // Queues the newest job as one run of elements into `out`.
  void add_run(const LazyTensor& source, void* out, DType dtype) {
    jobs_.back().out = static_cast<std::byte*>(out);
    jobs_.back().dtype = dtype;
    tasks_.add_run(numel(source.shape), static_cast<std::int64_t>(element_size(dtype)));
  }

  // Leaves the newest job to be planned in `run`, once the inputs of `tensors` are open.
  void add_plan(const std::vector<TensorPtr>& tensors, Plan plan) {
    const Job job = jobs_.size() - 1;
    bool uses_device = false;
    for (const TensorPtr& tensor : tensors) {
      any_storage(*tensor, [&](const Storage& storage) {
        const DerivedStorage* const derived = storage.as_derived();
        if (derived != nullptr && derived->derivation().open_input)
          unopened_.emplace_back(derived, job);
        uses_device = uses_device || is_on_device(storage);
        return false;
      });
    }
    plans_.push_back({job, std::move(plan), uses_device});
  }

  Job add_scan(std::string_view name, TensorPtr tensor, bool everything, bool keeps) {
    const Job job = open_job(name, std::move(tensor), keeps);
    const TensorPtr& source = jobs_.back().source;
    if (source->failure) budget_.admit(name, *source);
    if (is_random_access(*source)) {
      for (const Piece& piece : source->pieces) scan(piece.storage, everything, tasks_);
      return job;
    }
    if (computes_whole(*source)) budget_.admit(name, *source);
    add_plan({source}, [this, job, source, everything](HoldFinder& finder) {
      finder.check(*source);
      return [this, job, source, everything](TaskList& tasks) {
        for (const Piece& piece : source->pieces) {
          for_each_origin(piece.storage, [&](const StoragePtr& origin) {
            tasks.start_job(job, is_sequential(*origin));
            scan(origin, everything, tasks);
          });
        }
      };
    });
    return job;
  }

  void run() {
    open_inputs();
    plan_jobs();
    std::uint64_t shown = tasks_.bytes() + tiles_.bytes();
    std::uint64_t held = 0;
    for (Batch& batch : batches_) {
      shown += batch.jobs().bytes();
      held += batch.bytes_held();
    }
    const std::vector<Fetch> fetches = plan_fetches();
    std::uint64_t fetched = 0;
    for (const Fetch& fetch : fetches) fetched += kFetchWeight * fetch.bytes();
    if (shown == 0) shown = fetched / kFetchWeight;
    workers_.expect(shown + held + fetched, shown);
    run_fetches(fetches);
    run_tasks(tasks_);
    run_tasks(tiles_);
    for (Batch& batch : batches_)
      batch.run(held_, [this](const TaskList& list) { run_tasks(list); });
    workers_.settle(sources_);
    for (const Source* source : sources_) source->check_unchanged();
    if (!options_.counts_overflow) expect_no_overflow();
    if (options_.progress) options_.progress(shown, shown);
  }

  [[nodiscard]] Losses losses(Job job) const {
    const auto found = losses_.find(job);
    return found == losses_.end() ? Losses{} : found->second;
  }

 private:
  struct JobState {
    std::string_view name;
    TensorPtr source;          // Keeps alive what the job's work and the ledger point at.
    std::byte* out = nullptr;  // Where a run goes, and as what.
    DType dtype = DType::float32;
  };

  struct PlannedJob {
    Job job;
    Plan plan;
    bool uses_device;
    AddTasks add_tasks = {};  // Keeps alive what its tasks point at.
  };

  void scan(const StoragePtr& storage, bool everything, TaskList& tasks) {
    if (!everything && storage->is_stored() &&
        !ChecksumLedger(options_.verify_checksums).wants(*storage)) {
      if (storage->source() != nullptr) sources_.insert(storage->source());
    } else if (scanned_.insert(storage.get()).second) {
      tasks.add(static_cast<std::int64_t>(storage->size()), 1, 1, storage.get());
    }
  }

  template <class Call>
  void for_job(Job job, const Call& call) const {
    try {
      call();
    } catch (const Error& error) {
      if (error.kind() == ErrorKind::checksum) throw;  // It names the tensor already.
      rethrow_in(printable(jobs_[job].name), error);
    }
  }

  // A distributed checkpoint has a small file inside for each chunk, and each costs several reads.
  void open_inputs() {
    if (unopened_.empty()) return;
    const std::size_t useful = unopened_.size() / kOpeningsPerThread + 1;
    const unsigned allowed = options_.threads != 0 ? options_.threads : kColdThreads;
    workers_.run(unopened_.size(), std::min<std::size_t>(useful, allowed),
                 [&](Worker&, std::size_t index) {
                   const auto& [storage, job] = unopened_[index];
                   try {
                     static_cast<void>(storage->inputs());
                   } catch (const Error& error) {
                     rethrow_in(printable(jobs_[job].name), error);
                   }
                 });
  }

  void plan_jobs() {
    for (PlannedJob& planned : plans_) {
      for_job(planned.job, [&] {
        HoldFinder finder;
        planned.add_tasks = planned.plan(finder);
        TaskList* tasks = finder.uses_tiles() ? &tiles_ : &tasks_;
        if (!finder.holds().empty()) {
          if (batches_.empty() || !batches_.back().has_room_for(finder.holds()))
            batches_.emplace_back();
          batches_.back().hold(finder, planned.job);
          tasks = &batches_.back().jobs();
        }
        if (planned.uses_device) tasks->use_device();
        tasks->start_job(planned.job, finder.is_sequential());
        planned.add_tasks(*tasks);
      });
    }
  }

  [[nodiscard]] std::vector<Fetch> plan_fetches() {
    for (const auto& [tensor, keeps] : maybe_remote_)
      fetch_plan_.add(*tensor, options_.verify_checksums, keeps);
    return fetch_plan_.requests();
  }

  void run_fetches(const std::vector<Fetch>& fetches) {
    if (fetches.empty()) return;
    workers_.run(
        fetches.size(), std::min<std::size_t>(fetches.size(), fetches[0].file->connections()),
        [&](Worker& worker, std::size_t index) {
          const auto& [file, range] = fetches[index];
          try {
            file->fetch(range, [&](std::uint64_t bytes) { worker.pulse()(kFetchWeight * bytes); });
          } catch (const Error& error) {
            rethrow_in(file->name(), error);
          }
        },
        [&](std::size_t index) { return kFetchWeight * fetches[index].bytes(); });
  }

  void run_tasks(const TaskList& list) {
    const std::span<const Task> tasks = list.tasks();
    if (tasks.empty()) return;
    workers_.run(
        tasks.size(), thread_count(list),
        [&](Worker& worker, std::size_t index) { run_task(worker, tasks[index]); },
        [&](std::size_t index) { return tasks[index].bytes; });
  }

  [[nodiscard]] unsigned thread_count(const TaskList& list) const {
    const std::size_t tasks = list.tasks().size();
    const std::uint64_t useful = std::min<std::uint64_t>(
        tasks, std::max(list.bytes() / kBytesPerThread, list.parts() / kTasksPerThread));
    if (useful <= 1) return 1;
    if (fetch_plan_.threads() > 0 && &list != &tiles_)
      return static_cast<unsigned>(std::min<std::uint64_t>(fetch_plan_.threads(), useful));
    unsigned allowed = options_.threads;
    if (allowed == 0) {
      allowed = usable_cpus();
      if (allowed < kColdThreads && useful > allowed && waits_for_disk(list))
        allowed = kColdThreads;
      allowed = std::min(allowed, list.most_threads());
    }
    // Double buffering: one thread waits for the device, and needs no CPU, while the other reads.
    if (list.uses_device()) allowed = std::max(allowed, 2U);
    return static_cast<unsigned>(std::min<std::uint64_t>(allowed, useful));
  }

  // Judged by the file of the middle task.
  [[nodiscard]] bool waits_for_disk(const TaskList& list) const {
    const Source* const file =
        file_behind(*jobs_[list.tasks()[list.tasks().size() / 2].job].source);
    return file != nullptr && file->is_cold();
  }

  void run_task(Worker& worker, const Task& task) {
    if (std::holds_alternative<Task::WholeRuns>(task.action)) {
      for (Job job = task.job; job < task.job + static_cast<Job>(task.end); ++job)
        run_task(worker, {job, {}, 0, numel(jobs_[job].source->shape), 0});
      return;
    }
    const JobState& job = jobs_[task.job];
    worker.begin(job.name);
    for_job(task.job, [&] {
      if (const auto* work = std::get_if<const Work*>(&task.action)) {
        (**work)(worker, task.begin, task.end);
      } else if (const auto* storage = std::get_if<const Storage*>(&task.action)) {
        worker.scan(**storage, task.begin, task.end);
      } else {
        worker.read_into(*job.source, task.begin, task.end - task.begin, job.dtype,
                         job.out + task.begin * element_size(job.dtype));
      }
    });
    const Losses losses = worker.take_losses();
    if (losses == Losses{}) return;
    const std::lock_guard lock(losses_mutex_);
    losses_[task.job] += losses;
  }

  void expect_no_overflow() const {
    for (const auto& [job, losses] : losses_) {
      if (losses.overflowed == 0) continue;
      fail(ErrorKind::range,
           "{}: {} would overflow the narrower type; spare the tensor (keep_precision, "
           "--keep-dtype), or choose a type with more range",
           printable(jobs_[job].name), count_text(losses.overflowed, "value"));
    }
  }

  TransferOptions options_;
  ReadBudget budget_;
  LongList<JobState> jobs_;
  TaskList tasks_;
  TaskList tiles_;  // Apart, since fewer threads may work on them.
  std::vector<PlannedJob> plans_;
  std::vector<std::pair<TensorPtr, bool>> maybe_remote_;  // And whether its bytes must be kept.
  FetchPlan fetch_plan_;
  std::vector<std::pair<const DerivedStorage*, Job>> unopened_;
  std::list<Batch> batches_;
  Held held_;
  Workers workers_{options_, held_};
  AddressIndex scanned_;
  std::unordered_set<const Source*> sources_;
  std::mutex losses_mutex_;
  std::map<Job, Losses> losses_;  // Few jobs have any.
};

Transfer::Transfer(TransferOptions options) : state_(std::make_unique<State>(std::move(options))) {}

Transfer::~Transfer() = default;

void Transfer::reserve(std::size_t jobs) { state_->reserve(jobs); }

void Transfer::write_past_cache() { state_->write_past_cache(); }

Transfer::Job Transfer::copy(std::string_view name, TensorPtr source, void* out, DType dtype) {
  const LazyTensor& tensor = *source;
  if (!is_plain_run(tensor)) return copy(name, std::move(source), {out, dtype, tensor.shape});
  state_->admit(name, tensor, dtype);
  const Job job = state_->open_job(name, std::move(source));
  state_->add_run(tensor, out, dtype);
  return job;
}

Transfer::Job Transfer::copy(std::string_view name, TensorPtr source, Buffer destination) {
  const LazyTensor& tensor = *source;
  if (destination.shape == tensor.shape && destination.strides.empty() && !destination.device &&
      is_plain_run(tensor)) {
    return copy(name, std::move(source), destination.data, destination.dtype);
  }
  state_->admit(name, tensor, destination.dtype);
  if (destination.shape != tensor.shape) {
    fail(ErrorKind::mismatch, "{}: {} cannot be written to {}", printable(name),
         shape_text(tensor.shape), shape_text(destination.shape));
  }
  const Job job = state_->open_job(name, source);
  destination.strides = validated_strides(destination.shape, destination.strides);
  if (!destination.device && is_random_access(tensor)) {
    for (const Piece& piece : tensor.pieces)
      state_->tasks().add_move(move_of(tensor, piece, destination));
  } else {
    const auto plan = destination.device ? plan_upload : plan_copy;
    state_->add_plan({source}, std::bind_front(plan, source, std::move(destination)));
  }
  return job;
}

Transfer::Job Transfer::stream(std::string_view name, TensorPtr source, DType dtype,
                               std::function<void(const Chunk&)> consume) {
  state_->admit(name, *source, dtype);
  const Job job = state_->open_job(name, source);
  Consumer first = [consume = std::move(consume)](const Chunk& chunk, const Chunk&) {
    consume(chunk);
  };
  if (is_plain_run(*source)) {
    state_->tasks().add_stream({{std::move(source), dtype}}, false, std::move(first));
  } else {
    state_->add_plan(
        {source},
        std::bind_front(plan_stream, std::vector<StreamedTensor>{{source, dtype}}, first));
  }
  return job;
}

Transfer::Job Transfer::stream_pair(std::string_view name, TensorPtr a, TensorPtr b,
                                    std::function<void(const Chunk& a, const Chunk& b)> consume) {
  state_->admit(name, *a, a->dtype);
  state_->admit(name, *b, b->dtype);
  state_->expect_reading(b);
  const Job job = state_->open_job(name, a);
  std::vector<StreamedTensor> tensors = {{a, a->dtype}, {b, b->dtype}};
  if (is_plain_run(*a) && is_plain_run(*b)) {
    state_->tasks().add_stream(std::move(tensors), false, std::move(consume));
  } else {
    state_->add_plan({std::move(a), std::move(b)},
                     std::bind_front(plan_stream, std::move(tensors), std::move(consume)));
  }
  return job;
}

Transfer::Job Transfer::for_each_step(std::string_view name, std::vector<TensorPtr> inputs,
                                      std::int64_t steps, std::int64_t step_bytes,
                                      std::function<void(KernelInputs&, std::int64_t)> work) {
  for (const TensorPtr& input : inputs) {
    state_->admit(name, *input, input->dtype);
    if (&input != inputs.data()) state_->expect_reading(input);
  }
  const Job job = state_->open_job(name, inputs.empty() ? shared({.shape = {0}}) : inputs[0]);
  state_->add_plan(inputs, std::bind_front(plan_steps, inputs, steps, step_bytes, std::move(work)));
  return job;
}

Transfer::Job Transfer::check(std::string_view name, TensorPtr source) {
  return state_->add_scan(name, std::move(source), false, true);
}

Transfer::Job Transfer::verify(std::string_view name, TensorPtr source, bool keeps) {
  return state_->add_scan(name, std::move(source), true, keeps);
}

void Transfer::run() { state_->run(); }

Losses Transfer::losses(Job job) const { return state_->losses(job); }

}  // namespace statedict::detail
