// A learner trains float32 weights at a small rate, and sends them as bfloat16 through a folder.
// Most steps are too small for bfloat16 to show, so a version takes few bytes.

#include <filesystem>
#include <iostream>
#include <random>
#include <statedict/statedict.hpp>

namespace sd = statedict;
namespace fs = std::filesystem;

namespace {

struct Net {
  sd::Tensor weight;
  STATEDICT_FIELDS(Net, weight)
};

std::uintmax_t bytes_in(const fs::path& folder) {
  std::uintmax_t bytes = 0;
  for (const fs::path& file : fs::directory_iterator(folder)) bytes += fs::file_size(file);
  return bytes;
}

int run(const fs::path& folder) {
  std::mt19937 random(0);
  std::normal_distribution<float> noise;
  Net learner{sd::Tensor(sd::DType::float32, {1024, 1024})};
  for (float& value : learner.weight.values<float>()) value = 0.1F * noise(random);

  fs::create_directories(folder);
  const sd::Channel channel = sd::Channel::stored(folder);
  sd::Subscriber subscriber = sd::Channel::stored(folder).subscribe();
  Net worker;
  const std::uint64_t first = channel.version().value_or(0) + 1;
  for (std::uint64_t version = first; version < first + 5; ++version) {
    for (float& value : learner.weight.values<float>()) value -= 1e-6F * noise(random);
    const auto before = static_cast<std::intmax_t>(bytes_in(folder));
    channel.publish(learner, version, {.precision = sd::DType::bfloat16});
    subscriber.update(worker);
    std::cout << "version " << version << ": the folder grew by "
              << static_cast<std::intmax_t>(bytes_in(folder)) - before << " bytes, for a model of "
              << worker.weight.nbytes() << '\n';
  }
  const Net rounded{learner.weight.to(sd::DType::bfloat16)};
  const bool is_same = sd::snapshot(worker).digest() == sd::snapshot(rounded).digest();
  std::cout << "the worker has " << (is_same ? "the learner's" : "other") << " weights\n";
  return is_same ? 0 : 1;
}

}  // namespace

int main(int argc, char** argv) try {
  return run(argc > 1 ? argv[1] : "channel");
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
