#include "save/model_folder.hpp"

#include <algorithm>
#include <map>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/shard_names.hpp"
#include "formats/table.hpp"
#include "io/sources.hpp"
#include "model/describe.hpp"
#include "ops/int8.hpp"
#include "save/model_config.hpp"
#include "steps/select.hpp"
#include "steps/word_embeddings.hpp"
#include "tensor/dtype.hpp"
#include "tree/subtree.hpp"

namespace statedict::detail {
namespace {

const std::string kConfig = "config.json";

bool ends_with_any(std::string_view name, std::initializer_list<std::string_view> ends) {
  return std::ranges::any_of(ends, [&](std::string_view end) { return name.ends_with(end); });
}

// Configs, tokenizers, chat templates, a model's own code and its licence. A list of what to leave
// would miss some other framework's copy of the weights.
bool goes_with_model(const std::string& name, const Tree& tree) {
  if (looks_like_index(name) || name == "trainer_state.json") return false;
  if (ends_with_any(name, {"quantize_config.json", "quant_config.json"}))
    return !tree.was_dequantized;
  return ends_with_any(
             name, {".json", ".txt", ".model", ".jinja", ".tiktoken", ".spm", ".codes", ".py"}) ||
         name.starts_with("tokenizer.model") || name.starts_with("LICEN") ||
         name.starts_with("NOTICE");
}

bool holds_weights(const std::string& name) {
  return has_extension(name, &Extension::names_model) ||
         has_extension(name, &Extension::names_fallback) ||
         ends_with_any(name, {".mlpackage", ".tflite", ".distcp"});
}

std::vector<SideFile> side_files_in(const Folder& home, const Tree& tree,
                                    std::vector<std::string>& notes) {
  std::vector<SideFile> files;
  std::vector<std::string> left;
  const auto take = [&](const std::string& name) {
    if (goes_with_model(std::string(file_name(name)), tree) && home.has(name))
      files.push_back({name, home.open(name)});
  };
  // A web server lists nothing, so there the usual names are tried.
  std::vector<std::string> names = {kConfig,
                                    "generation_config.json",
                                    "tokenizer.json",
                                    "tokenizer_config.json",
                                    "tokenizer.model",
                                    "special_tokens_map.json",
                                    "vocab.json",
                                    "vocab.txt",
                                    "merges.txt",
                                    "chat_template.jinja",
                                    "preprocessor_config.json"};
  if (home.can_be_listed()) names = home.list();
  for (const std::string& name : names) {
    if (!home.has_folder(name)) {
      take(name);
    } else if (const auto inner = home.folder(name).list();
               std::ranges::any_of(inner, holds_weights)) {
      left.push_back(name);
    } else {
      for (const std::string& own : inner) take(Folder::joined(name, own));
    }
  }
  if (!left.empty())
    notes.push_back("these folders have weights of their own, and are not copied: " +
                    list_text(left));
  return files;
}

// The type that the model should be loaded as.
std::optional<DType> model_dtype(const Checkpoint& weights, const SaveOptions& options) {
  const auto is_wide = [](DType dtype) { return is_floating(dtype) && element_size(dtype) > 1; };
  if (options.precision && is_wide(*options.precision)) return options.precision;
  if (Internal::subtree(weights).tree->was_dequantized) return DType::float32;
  if (Internal::subtree(weights).tree->is_quantized) return std::nullopt;
  std::map<DType, std::int64_t> counts;
  for (const Entry& entry : weights.entries()) {
    if (is_wide(entry.dtype())) counts[entry.dtype()] += Internal::tensor(entry)->numel();
  }
  if (counts.empty()) return std::nullopt;
  return std::ranges::max_element(counts, {}, [](const auto& one) { return one.second; })->first;
}

bool have_equal_bytes(const Entry& a, const Entry& b, const SaveOptions& options) {
  if (are_tied(*Internal::tensor(a), *Internal::tensor(b))) return true;
  if (a.dtype() != b.dtype()) return false;
  struct Differs {};
  Transfer transfer({options.verify_checksums, options.threads});
  transfer.stream_pair(a.name(), Internal::tensor(a), Internal::tensor(b),
                       [](const Chunk& x, const Chunk& y) {
                         if (!std::ranges::equal(x.bytes, y.bytes)) throw Differs{};
                       });
  try {
    transfer.run();
  } catch (const Differs&) {
    return false;
  }
  return true;
}

// What a config's `tie_word_embeddings` speaks of. Only the model's class knows the names, so these
// are the ones that transformers' classes use. Any other tie is written under both names.
struct EmbeddingTies {
  std::vector<std::string> copies;
  std::vector<std::string> differing;

  EmbeddingTies(const Checkpoint& weights, const SaveOptions& options) {
    const auto is_module = [](const Entry& entry, std::initializer_list<std::string_view> modules) {
      return entry.shape().size() == 2 &&
             std::ranges::any_of(modules, [&](std::string_view module) {
               return ('.' + entry.name()).ends_with(fmt::format(".{}.weight", module));
             });
    };
    const std::vector<Entry>& all = weights.entries();
    for (const Entry& head : all) {
      if (!is_module(head, {"lm_head", "lm_head.decoder", "predictions.decoder", "proj_out",
                            "output_projection", "vocab_projector", "generator_lm_head"})) {
        continue;
      }
      bool has_partner = false;
      const auto equals = [&](const Entry& embedding) {
        if (embedding.shape() != head.shape() || !names_word_embedding(embedding.name()))
          return false;
        has_partner = true;
        return have_equal_bytes(head, embedding, options);
      };
      if (std::ranges::any_of(all, equals)) {
        copies.push_back(head.name());
      } else if (has_partner) {
        differing.push_back(head.name());
      }
    }
    // An encoder and a decoder share one embedding, which is stored under a name of its own.
    const auto common =
        std::ranges::find_if(all, [&](const Entry& one) { return is_module(one, {"shared"}); });
    for (const Entry& entry : all) {
      if (common != all.end() &&
          is_module(entry, {"encoder.embed_tokens", "decoder.embed_tokens"}) &&
          entry.shape() == common->shape() && have_equal_bytes(entry, *common, options)) {
        copies.push_back(entry.name());
      }
    }
  }
};

void follow_ties(ModelFolder& folder, ModelConfig& config, const SaveOptions& options,
                 std::vector<std::string>& notes) {
  // A config leaves the key out where it is true.
  const Value* const key = config.find("tie_word_embeddings");
  if (key != nullptr && (!key->is<bool>() || !*key->get<bool>())) return;
  const EmbeddingTies ties(folder.weights, options);
  if (!ties.differing.empty()) {
    // In T5 the key also scales the output.
    const bool may_untie = config.find("relative_attention_num_buckets") == nullptr;
    if (may_untie) config.untie_embeddings();
    notes.push_back(fmt::format("{} differs from the embedding, {}", list_text(ties.differing),
                                may_untie ? "so the config gets tie_word_embeddings: false"
                                          : "though the config ties them"));
  } else if (!ties.copies.empty() && options.format != Format::pytorch) {
    const auto is_kept = [&](const Entry& entry) {
      return std::ranges::count(ties.copies, entry.name()) == 0;
    };
    folder.weights = select(folder.weights, {.where = is_kept});
  }
}

// Empty if it has none.
Dims word_embedding_shape(const Checkpoint& weights) {
  for (const Entry& entry : weights.entries()) {
    if (entry.shape().size() == 2 && names_word_embedding(entry.name()))
      return Internal::tensor(entry)->shape;
  }
  return {};
}

std::int64_t vocab_size_of(const ModelConfig& config) {
  const Value* const size = config.find("vocab_size");
  return size != nullptr && size->is<std::int64_t>() ? *size->get<std::int64_t>() : -1;
}

// An adapter may add tokens. Some models pad their embedding, and there the key is no row count.
void follow_vocabulary(const Checkpoint& source, const ModelConfig& original,
                       const Checkpoint& weights, ModelConfig& config,
                       std::vector<std::string>& notes) {
  const Dims before = word_embedding_shape(source);
  const Dims after = word_embedding_shape(weights);
  if (before.empty() || after.empty() || before[0] != vocab_size_of(original) ||
      after[0] == before[0] || after[1] != before[1] || after[0] == vocab_size_of(config)) {
    return;
  }
  config.set_vocab_size(after[0]);
  notes.push_back(
      fmt::format("the embedding now has {0} rows, so the config gets vocab_size: {0}; the "
                  "tokenizer's files are the base's, and must be replaced to match",
                  after[0]));
}

void note_int8(const Checkpoint& weights, std::vector<std::string>& notes) {
  std::map<std::string, const LazyTensor*> codes;  // By the names that their scales would have.
  for (const Entry& entry : weights.entries()) {
    if (entry.dtype() == DType::int8)
      codes.emplace(entry.name() + "_scale", Internal::tensor(entry).get());
  }
  std::vector<std::string> names;
  for (const Entry& entry : weights.entries()) {
    const auto found = codes.find(entry.name());
    if (found != codes.end() && are_int8_parts(*found->second, *Internal::tensor(entry)))
      names.push_back(entry.name().substr(0, entry.name().rfind('_')));
  }
  if (names.empty()) return;
  notes.push_back(
      "from_pretrained does not apply the scales of these int8 codes, and needs the weights that "
      "dequantize (--dequantize) gives: " +
      list_text(names));
}

std::string weights_name(const ModelConfig* config, bool is_adapter, const Folder& out,
                         Format format) {
  const bool is_diffusers = config != nullptr && config->find("_diffusers_version") != nullptr;
  const std::string stem = is_diffusers ? "diffusion_pytorch_model"
                           : is_adapter ? "adapter_model"
                                        : "model";
  std::string preferred = stem + ".safetensors";
  if (format == Format::safetensors) return preferred;
  if (format != Format::pytorch)
    fail(ErrorKind::invalid_argument, "a model's folder takes safetensors or pytorch; name a file");
  std::string own = (stem == "model" ? "pytorch_model" : stem) + ".bin";
  if (out.has(preferred) || out.has(index_names(preferred)[0])) {
    fail(ErrorKind::invalid_argument,
         "the folder has a {}, which would be opened in place of these files; remove it, or save "
         "to the folder's {}",
         preferred, own);
  }
  return own;
}

}  // namespace

ModelFolder plan_model_folder(const Field& model, const Checkpoint& plain, const Folder& out,
                              const SaveOptions& options, std::vector<std::string>& notes) {
  const Tree& tree = *Internal::subtree(plain).tree;
  ModelFolder folder{{}, plain};
  std::vector<SideFile>& files = folder.side_files;
  const auto find = [&](std::string_view name) {
    return std::ranges::find(files, name, &SideFile::name);
  };
  bool is_adapter = false;
  if (tree.visit_home) {
    tree.visit_home([&](const Folder& home) {
      if (home.has("model_index.json")) {
        notes.emplace_back(
            "the pipeline becomes one checkpoint; for from_pretrained, convert each component's "
            "folder");
      } else if (home.has(kConfig) || home.has("adapter_config.json")) {
        files = side_files_in(home, tree, notes);
        is_adapter = !home.has(kConfig);
      }
    });
  }
  // With it, transformers would take the folder for an adapter.
  if (!is_adapter && find("adapter_config.json") != files.end())
    files.erase(find("adapter_config.json"));

  std::optional<ModelConfig> original;
  if (find(kConfig) != files.end()) original.emplace(*find(kConfig)->source);
  std::optional<ModelConfig> config = out.has(kConfig) ? ModelConfig(*out.open(kConfig)) : original;
  std::vector<std::string> kept;
  std::erase_if(files, [&](const SideFile& file) {
    return out.has(file.name) && (kept.push_back(file.name), true);
  });
  if (!kept.empty()) {
    notes.push_back(
        "the folder has these already, and keeps them, but for the config's dtype and "
        "quantization: " +
        list_text(kept));
  }
  folder.file = weights_name(config ? &*config : nullptr, is_adapter, out,
                             options.format.value_or(Format::safetensors));
  // A training run's folder may have a config.json that is none of Hugging Face's.
  if (!original && (!config || config->find("model_type") == nullptr)) {
    if (!is_adapter && options.max_shard_size == 0)
      notes.emplace_back("the source has no config.json, which from_pretrained needs");
    return folder;
  }

  follow_ties(folder, *config, options, notes);
  if (original && !options.transforms.empty())
    follow_vocabulary(describe(model), *original, plain, *config, notes);
  if (!tree.is_quantized) note_int8(plain, notes);
  if (const std::optional<DType> dtype = model_dtype(plain, options);
      dtype && !config->find("_diffusers_version"))
    config->set_dtype(*dtype);
  if (tree.was_dequantized || (original && out.has(kConfig)))
    config->set_quantization(tree.was_dequantized ? nullptr : &*original);
  if (std::optional<std::string> changed = config->changed_text()) {
    if (find(kConfig) != files.end()) files.erase(find(kConfig));
    const auto text = std::make_shared<std::string>(*std::move(changed));
    files.push_back({kConfig, memory_source({text, text->data()}, text->size(), kConfig)});
  }
  return folder;
}

}  // namespace statedict::detail
