// An MPI communicator as a `Group`. The protocols are the core's.
#include "statedict/detail/group.hpp"

#include <string>

#include "statedict/mpi.hpp"

namespace statedict {
namespace {

void check(int status, const char* call) {
  if (status == MPI_SUCCESS) return;
  std::string text(MPI_MAX_ERROR_STRING, '\0');
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error(ErrorKind::io, call + (": " + text.substr(0, length)));
}

struct Position {
  int rank = 0;
  int size = 0;
};

// MPI would abort on each of these.
Position position_in(MPI_Comm ranks) {
  int started = 0;
  int ended = 0;
  int joins_two = 0;
  MPI_Initialized(&started);
  MPI_Finalized(&ended);
  if (started == 0 || ended != 0) {
    throw Error(ErrorKind::invalid_argument,
                "statedict::mpi works between MPI_Init and MPI_Finalize");
  }
  if (ranks != MPI_COMM_NULL) check(MPI_Comm_test_inter(ranks, &joins_two), "MPI_Comm_test_inter");
  if (ranks == MPI_COMM_NULL || joins_two != 0) {
    throw Error(ErrorKind::invalid_argument, "the communicator is null, or an intercommunicator");
  }
  Position position;
  check(MPI_Comm_rank(ranks, &position.rank), "MPI_Comm_rank");
  check(MPI_Comm_size(ranks, &position.size), "MPI_Comm_size");
  return position;
}

// It works on a duplicate, whose errors are returned and whose traffic is apart from the caller's.
class Communicator final : public detail::Group {
 public:
  explicit Communicator(MPI_Comm ranks) : position_(position_in(ranks)) {
    check(MPI_Comm_dup(ranks, &ranks_), "MPI_Comm_dup");
    MPI_Comm_set_errhandler(ranks_, MPI_ERRORS_RETURN);
  }
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  ~Communicator() override {
    int ended = 0;  // A folder may outlive MPI.
    MPI_Finalized(&ended);
    if (ended == 0) MPI_Comm_free(&ranks_);
  }

  [[nodiscard]] int rank() const override { return position_.rank; }
  [[nodiscard]] int size() const override { return position_.size; }

  void all_gather(const void* own, void* all, std::size_t bytes) override {
    const int count = static_cast<int>(bytes);
    check(MPI_Allgather(own, count, MPI_BYTE, all, count, MPI_BYTE, ranks_), "MPI_Allgather");
  }
  void start_broadcast(void* data, std::size_t bytes, int root) override {
    check(MPI_Ibcast(data, static_cast<int>(bytes), MPI_BYTE, root, ranks_, &request_),
          "MPI_Ibcast");
  }
  void finish_broadcast() override { check(MPI_Wait(&request_, MPI_STATUS_IGNORE), "MPI_Wait"); }

  void expect_threads() const override {
    int level = 0;
    check(MPI_Query_thread(&level), "MPI_Query_thread");
    if (level == MPI_THREAD_MULTIPLE) return;
    throw Error(
        ErrorKind::invalid_argument,
        "a background save talks on its own thread; initialize MPI with MPI_THREAD_MULTIPLE");
  }

 private:
  Position position_;
  MPI_Comm ranks_ = MPI_COMM_NULL;
  MPI_Request request_ = MPI_REQUEST_NULL;
};

}  // namespace

LoadReport detail::mpi_broadcast(const Field& model, int root, MPI_Comm ranks) {
  Communicator group(ranks);
  return broadcast(group, model, root);
}

LoadReport detail::mpi_load(const Field& model, const std::function<Checkpoint()>& open,
                            const LoadOptions& options, MPI_Comm ranks) {
  Communicator group(ranks);
  return load_together(group, model, open, options);
}

SaveReport detail::mpi_save(const StorePath& folder, const Field& model, const SaveOptions& options,
                            MPI_Comm ranks) {
  Communicator group(ranks);
  return save_together(group, folder, model, options);
}

std::shared_ptr<detail::Group> mpi::group(MPI_Comm ranks) {
  return std::make_shared<Communicator>(ranks);
}

Transform mpi::shard(Selector tensors, std::int64_t axis, MPI_Comm ranks) {
  const Position position = position_in(ranks);
  return detail::chunk(std::move(tensors), axis, position.rank, position.size);
}

}  // namespace statedict
