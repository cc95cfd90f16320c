// statedict's side of rows/saving.py, and its floor. Each job takes a file to load and one to
// write.

#include <fcntl.h>
#include <unistd.h>

#include <map>
#include <stdexcept>
#include <string>

#include "statedict/statedict.hpp"
#include "support/contender.hpp"

namespace {

namespace sd = statedict;
using bench::Arguments;
using bench::Result;
using Model = std::map<std::string, sd::Tensor>;

Model load_model(const Arguments& arguments) {
  Model model;
  sd::load(model, arguments.at(0));
  return model;
}

bool is_durable(const Arguments& arguments) { return arguments.back() == "durable"; }

Result save(const Arguments& arguments) {
  const Model model = load_model(arguments);
  return bench::measure(
      [&] { sd::save(arguments.at(1), model, {.durable = is_durable(arguments)}); });
}

Result save_transposed(const Arguments& arguments) {
  const Model model = load_model(arguments);
  const char* const matrices = R"((_proj|embed_tokens|lm_head)\.weight$)";
  return bench::measure([&] {
    sd::save(arguments.at(1), model,
             {.transforms = {sd::transform::transpose(matrices)}, .durable = false});
  });
}

// One thread is enough: a file system lets only one write to a file's page cache at a time.
Result write_only(const Arguments& arguments) {
  const Model model = load_model(arguments);
  return bench::measure([&] {
    const int file = open(arguments.at(1).c_str(), O_WRONLY | O_CREAT | O_EXCL, 0666);
    off_t size = 0;
    for (const auto& [name, tensor] : model) size += static_cast<off_t>(tensor.nbytes());
    posix_fallocate(file, 0, size);
    for (const auto& [name, tensor] : model) {
      if (write(file, tensor.data(), tensor.nbytes()) != static_cast<ssize_t>(tensor.nbytes())) {
        throw std::runtime_error("cannot write the file");
      }
    }
    if (is_durable(arguments)) fsync(file);
    close(file);
  });
}

}  // namespace

int main(int argc, char** argv) {
  return bench::run(argc, argv,
                    {{"save", save}, {"transposed", save_transposed}, {"floor", write_only}});
}
