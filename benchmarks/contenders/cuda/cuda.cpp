// statedict's side of rows/gpu.py, and its floor. Each job takes a file.

#include "statedict/cuda.hpp"

#include <map>
#include <stdexcept>

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

// It is freed when the process ends.
void* on_gpu(std::size_t bytes) {
  void* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return memory;
}

Result load(const Arguments& arguments) {
  const std::filesystem::path path = arguments.at(0);
  std::map<std::string, sd::Buffer> model;
  for (const sd::Entry& entry : sd::open(path).entries()) {
    std::size_t bytes = sd::element_size(entry.dtype());
    for (const std::int64_t extent : entry.shape()) bytes *= static_cast<std::size_t>(extent);
    model[entry.name()] = sd::cuda::buffer(on_gpu(bytes), entry.dtype(), entry.shape(), nullptr);
  }
  const Result result = bench::measure([&] { sd::load(model, path); });
  if (!sd::compare(model, path)) throw std::logic_error("the GPU has other values than the file");
  return result;
}

Result bus(const Arguments& arguments) {
  const std::size_t bytes = std::filesystem::file_size(arguments.at(0));
  void* const device = on_gpu(bytes);
  void* pinned = nullptr;
  check(cudaHostAlloc(&pinned, bytes, cudaHostAllocDefault));
  return bench::measure([&] { check(cudaMemcpy(device, pinned, bytes, cudaMemcpyHostToDevice)); });
}

}  // namespace

int main(int argc, char** argv) { return bench::run(argc, argv, {{"load", load}, {"bus", bus}}); }
