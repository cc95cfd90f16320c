// statedict's side of rows/remote.py. The job takes an endpoint and a URL.

#include "statedict/remote.hpp"

#include <map>

#include "support/contender.hpp"

namespace {

namespace sd = statedict;

bench::Result load(const bench::Arguments& arguments) {
  const sd::remote::Options access{.endpoint = arguments.at(0),
                                   .credentials = [] { return sd::remote::Credentials(); }};
  std::map<std::string, sd::Tensor> model;
  sd::Checkpoint file;
  bench::Result result = bench::measure(
      [&] { sd::load(model, file = sd::remote::open(arguments.at(1), {}, access)); });
  for (const auto& [name, tensor] : model) result.check(tensor.data(), tensor.nbytes());
  return result;
}

}  // namespace

int main(int argc, char** argv) { return bench::run(argc, argv, {{"load", load}}); }
