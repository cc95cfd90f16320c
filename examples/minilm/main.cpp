// Loads a pretrained model into its Eigen port, and checks it against `transformers` layer by
// layer.

#include <filesystem>
#include <iostream>

#include "minilm.hpp"

namespace sd = statedict;

int main(int argc, char** argv) try {
  if (argc != 2) {
    std::cerr << "usage: minilm FOLDER\nFOLDER holds the files that reference.py writes.\n";
    return 2;
  }
  const std::filesystem::path folder = argv[1];

  minilm::MiniLM model;
  std::cout << "model.safetensors: " << sd::load(model, folder / "model.safetensors") << "\n\n";

  sd::Trace trace(folder / "reference.pt");
  const minilm::Matrix embeddings = model.embed(trace.input<minilm::Tokens>(), {&trace});
  const sd::TraceReport report = trace.report();
  std::cout << report << "\n\n";

  // The embeddings also meet the stricter tolerances of torch.testing.assert_close.
  const sd::Comparison result = sd::compare(embeddings, trace.output("embedding"));
  std::cout << "embeddings: " << result << '\n';
  for (Eigen::Index i = 1; i < embeddings.rows(); ++i) {
    std::cout << "similarity of sentences 0 and " << i << ": "
              << embeddings.row(0).dot(embeddings.row(i)) << '\n';
  }
  return report && result ? 0 : 1;
} catch (const sd::Error& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
