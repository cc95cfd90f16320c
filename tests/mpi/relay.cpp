// For tests/reference/test_ranks.py: relay IN OUT [die]. Each rank loads its rows of a model and of
// its Adam state, and they save them together. With "die", the last rank is killed meanwhile.
#include <csignal>
#include <iostream>
#include <map>

#include "statedict/mpi.hpp"

namespace sd = statedict;

int main(int argc, char** argv) try {
  int provided = 0;
  int rank = 0;
  int ranks = 0;
  MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  std::map<std::string, sd::Tensor> model;
  sd::OptimizerState adam;
  const sd::Dict run = {{"model", model}, {"optimizer", adam}};
  const std::vector rules = {sd::mpi::shard("weight$|bias$|exp_avg", 0)};
  sd::mpi::load(run, argv[1], {.transforms = rules});
  const auto progress = [&](std::uint64_t, std::uint64_t) {
    if (argc > 3 && rank == ranks - 1) static_cast<void>(std::raise(SIGKILL));
  };
  sd::mpi::save(argv[2], run, {.transforms = rules, .progress = progress});
  MPI_Finalize();
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
