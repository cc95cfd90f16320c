// statedict's side of rows/deltas.py, and its floors. Each job takes a model of bfloat16, of which
// a version changes 1% of the elements by a step or two of rounding.

#include <sched.h>

#include <atomic>
#include <future>
#include <map>
#include <random>

#include "statedict/remote.hpp"
#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;
using Model = std::map<std::string, sd::Tensor>;

Model loaded(const Arguments& arguments) {
  Model model;
  sd::load(model, arguments.at(0));
  return model;
}

// Returns how many it changed.
std::uint64_t train(Model& model, unsigned seed) {
  std::mt19937 random(seed);
  std::geometric_distribution<std::int64_t> gap(0.01);
  std::uint64_t changed = 0;
  for (auto& [name, tensor] : model) {
    for (std::int64_t i = gap(random); i < tensor.numel(); i += 1 + gap(random), ++changed)
      static_cast<std::uint16_t*>(tensor.data())[i] += std::array{-2, -1, 1, 2}[random() % 4];
  }
  return changed;
}

Result checked(Result result, const Model& model) {
  for (const auto& [name, tensor] : model) result.check(tensor.data(), tensor.nbytes());
  return result;
}

[[gnu::target_clones("avx512f", "avx2", "default")]] std::uint64_t sum_of(
    const std::uint64_t* words, std::size_t count) {
  std::uint64_t sum = 0;
  for (std::size_t i = 0; i < count; ++i) sum += words[i];
  return sum;
}

// Reads the models once, on every CPU that we may use.
Result read_all(const std::vector<const Model*>& models) {
  constexpr std::size_t kTaskWords = std::size_t{1} << 20;
  std::vector<std::span<const std::uint64_t>> tasks;
  for (const Model* model : models) {
    for (const auto& [name, tensor] : *model) {
      const std::span words(static_cast<const std::uint64_t*>(tensor.data()), tensor.nbytes() / 8);
      for (std::size_t at = 0; at < words.size(); at += kTaskWords)
        tasks.push_back(words.subspan(at, std::min(kTaskWords, words.size() - at)));
    }
  }
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  std::atomic<std::size_t> next = 0;
  std::atomic<std::uint64_t> total = 0;
  return bench::measure([&] {
    std::vector<std::future<void>> threads(CPU_COUNT(&cpus));
    for (auto& thread : threads) {
      thread = std::async(std::launch::async, [&] {
        for (std::size_t i = next++; i < tasks.size(); i = next++)
          total += sum_of(tasks[i].data(), tasks[i].size());
      });
    }
  });
}

Result read_one(const Arguments& arguments) {
  const Model model = loaded(arguments);
  return read_all({&model});
}

Result read_both(const Arguments& arguments) {
  const Model old = loaded(arguments);
  const Model fresh = loaded(arguments);
  return read_all({&old, &fresh});
}

// It writes the bytes for each changed weight to the file that its second argument names.
Result make(const Arguments& arguments) {
  Model model = loaded(arguments);
  const sd::SaveOptions options{.format = sd::Format::delta, .base = sd::snapshot(model)};
  const std::uint64_t changed = train(model, 1);
  std::vector<std::byte> delta;
  const Result result = bench::measure([&] { delta = sd::to_bytes(model, options); });
  sd::save(arguments.at(1), static_cast<double>(delta.size()) / static_cast<double>(changed));
  return result;
}

// The second argument is the channel's folder, or an endpoint with a bucket "up".
Result update(const Arguments& arguments, bool times_publish) {
  const bool is_remote = arguments.at(1).starts_with("http");
  const sd::remote::Options access{.endpoint = arguments[1],
                                   .credentials = [] { return sd::remote::Credentials(); }};
  const auto store = sd::remote::store(is_remote ? "s3://up/channel" : arguments[1], access);
  const sd::Channel channel = sd::Channel::stored(store);
  sd::Subscriber subscriber = sd::Channel::stored(store).subscribe();
  Model learner = loaded(arguments);
  Model actor;
  Result result;
  for (unsigned version = 0; version < 3; ++version) {
    train(learner, version);
    if (!times_publish) channel.publish(learner, version);
    result = bench::measure([&] {
      if (times_publish) channel.publish(learner, version);
      subscriber.update(actor);
    });
  }
  return checked(result, actor);
}

Result save_and_load(const Arguments& arguments) {
  const sd::remote::Options access{.endpoint = arguments.at(1),
                                   .credentials = [] { return sd::remote::Credentials(); }};
  Model learner = loaded(arguments);
  Model actor = learner;
  for (unsigned version = 0; version < 3; ++version) train(learner, version);
  const Result result = bench::measure([&] {
    sd::remote::save("s3://up/model.safetensors", learner, {}, access);
    sd::load(actor, sd::remote::open("s3://up/model.safetensors", {}, access));
  });
  return checked(result, actor);
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"read-one", read_one},
                     {"read-both", read_both},
                     {"make", make},
                     {"update", [](const Arguments& given) { return update(given, false); }},
                     {"publish", [](const Arguments& given) { return update(given, true); }},
                     {"save-and-load", save_and_load}});
}
