// llama FOLDER [SLIP] checks the port against what record_llama.py wrote into the folder, and
// leaves the report there as a page. SLIP plants a classic mistake: pairs, theta, heads, mask or
// scale.
#include <fstream>
#include <iostream>

#include "llama.hpp"

namespace {

using namespace llama;
namespace fs = std::filesystem;

Config read_config(const fs::path& path, const std::string& slip) {
  Config config;
  // Newer releases of transformers keep rope_theta one level down.
  const sd::Checkpoint file = sd::open(path);
  sd::load(config, file,
           {.remap = file.contains("rope_parameters") ? sd::Remap{{"^rope_parameters\\.", ""}}
                                                      : sd::Remap()});
  config.pairs_are_adjacent = slip == "pairs";
  if (slip == "theta") config.rope_theta = 10'000;
  config.heads_take_turns = slip == "heads";
  config.is_causal = slip != "mask";
  config.scales_scores = slip != "scale";
  return config;
}

// Each check of a layer takes its next call: first the prompt's, and then the decode step's.
sd::TraceReport check(const Model& model, const Config& config, sd::Trace trace) {
  std::vector<Cache> caches;
  for (const char* const call : {"", "#2"})
    model(trace.input<Tokens>(call), caches, config, {&trace});
  return trace.report();
}

Tokens generate(const Model& model, const Config& config, Tokens last, std::size_t count) {
  std::vector<Cache> caches;
  Tokens tokens;
  while (tokens.size() < count) {
    Index best = 0;
    const Matrix logits = model(last, caches, config);
    logits.row(logits.rows() - 1).maxCoeff(&best);
    last = {tokens.emplace_back(best)};
  }
  return tokens;
}

bool run(const fs::path& folder, const std::string& slip) {
  const Config config = read_config(folder / "config.json", slip);
  const sd::Checkpoint file = sd::open(folder / "model.safetensors");
  const fs::path recording = folder / "reference.pt";
  const Model model(file);
  const sd::TraceReport report = check(model, config, sd::Trace(recording));
  std::cout << report << "\n\n";
  std::ofstream(folder / "report.html") << report.html();
  if (!report) return false;

  const auto expected = sd::load_tensor(folder / "tokens.pt").to_vector<std::int64_t>();
  const bool same =
      generate(model, config, sd::Trace(recording).input<Tokens>(), expected.size()) == expected;
  std::cout << expected.size() << " generated tokens are " << (same ? "" : "NOT ")
            << "those of transformers\n\n";

  // Quantized weights move every element a little, so only the norm of the error can judge them.
  sd::save(folder / "q8_0.gguf", file,
           {.transforms = {sd::transform::quantize("_proj|embed", "Q8_0")},
            .durable = false,
            .family = "none"});
  const sd::TraceReport rounded =
      check(Model(sd::open(folder / "q8_0.gguf")), config, sd::Trace(recording, {.norm = 0.15}));
  std::cout << "Q8_0, by norm: " << rounded << '\n';
  return same && rounded;
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 2) throw std::invalid_argument("usage: llama FOLDER [SLIP]");
  return run(argv[1], argc > 2 ? argv[2] : "") ? 0 : 1;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 2;
}
