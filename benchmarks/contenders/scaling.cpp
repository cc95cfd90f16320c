// statedict's side of rows/scaling.py. Each job takes a file, and uses the public API alone.

#include <map>
#include <stdexcept>
#include <string>

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;

// A misspelling has a near match in the file, so that the error looks for suggestions.
bench::Result load(const bench::Arguments& arguments, bool misspelled) {
  const std::filesystem::path path = arguments.at(0);
  std::map<std::string, sd::Tensor> model;
  for (const sd::Entry& entry : sd::open(path).entries()) {
    model[entry.name() + (misspelled ? "s" : "")] = sd::Tensor(entry.dtype(), entry.shape());
  }
  bool refused = false;
  const bench::Result result = bench::measure([&] {
    try {
      sd::load(model, path);
    } catch (const sd::Error& error) {
      if (error.kind() != sd::ErrorKind::mismatch) throw;
      refused = true;
    }
  });
  if (refused != misspelled) throw std::logic_error("the load did not end as it should");
  return result;
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"right", [](const auto& arguments) { return load(arguments, false); }},
                     {"wrong", [](const auto& arguments) { return load(arguments, true); }}});
}
