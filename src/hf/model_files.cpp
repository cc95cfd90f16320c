#include "hf/model_files.hpp"

#include <re2/re2.h>

#include <algorithm>
#include <set>

#include "base/fail.hpp"
#include "base/text.hpp"
#include "formats/json_tree.hpp"
#include "io/sources.hpp"
#include "tree/names.hpp"

namespace statedict::detail {
namespace {

using FileList = std::initializer_list<std::string_view>;

const FileList kVocabularies = {
    "tokenizer.json",    "vocab.json", "vocab.txt",      "merges.txt",          "tekken.json",
    "bpe.codes",         "dict.txt",   "vocab-src.json", "vocab-tgt.json",      "target_vocab.json",
    "entity_vocab.json", "emoji.json", "tiktoken.model", "prophetnet.tokenizer"};
const FileList kSentencePieces = {
    "tokenizer.model", "spiece.model",   "sentencepiece.model", "sentencepiece.bpe.model",
    "spm.model",       "spm_char.model", "source.spm",          "target.spm",
    "ice_text.model"};
const FileList kTokenizerSettings = {"tokenizer_config.json", "special_tokens_map.json",
                                     "added_tokens.json",     "normalizer.json",
                                     "chat_template.jinja",   "chat_template.json"};
const FileList kProcessing = {"generation_config.json",        "preprocessor_config.json",
                              "processor_config.json",         "video_preprocessor_config.json",
                              "feature_extractor_config.json", "audio_tokenizer_config.json"};
const FileList kQuantization = {"quantize_config.json", "quant_config.json", "hf_quant_config.json",
                                "quantization_config.json"};
const FileList kOthers = {kConfigFile,
                          kAdapterConfigFile,
                          "params.json",
                          "scheduler_config.json",
                          "modules.json",
                          "sentence_bert_config.json",
                          "config_sentence_transformers.json",
                          "LICENSE",
                          "NOTICE",
                          "USE_POLICY.md"};
constexpr std::string_view kTemplateFolder = "additional_chat_templates";

bool is_among(std::string_view name, FileList list) {
  return std::ranges::find(list, name) != list.end();
}

bool is_licence(std::string_view name) {
  const std::string lower = lower_case(name);
  return (lower.starts_with("license") || lower.starts_with("licence") ||
          lower.starts_with("notice")) &&
         (lower.find('.') == std::string::npos || lower.ends_with(".txt") ||
          lower.ends_with(".md"));
}

// "1_Pooling" or "2_Dense", of Sentence Transformers.
bool is_module_folder(std::string_view name) {
  const std::size_t digits = name.find_first_not_of("0123456789");
  return digits > 0 && digits < 3 && digits + 1 < name.size() && name[digits] == '_' &&
         name[digits + 1] >= 'A' && name[digits + 1] <= 'Z';
}

class FileFinder {
 public:
  explicit FileFinder(const Folder& folder) : folder_(folder) {}

  std::vector<std::string> run() {
    if (folder_.can_be_listed()) {
      listing_ = folder_.list();
      for (const std::string& name : *listing_) consider(name);
    } else {
      // A web server lists nothing, so there each name is tried.
      for (const FileList& list : {kVocabularies, kSentencePieces, kTokenizerSettings, kProcessing,
                                   kQuantization, kOthers}) {
        folder_.expect(list);
        for (const std::string_view name : list) take(std::string(name));
      }
      if (found_.contains("modules.json")) take("1_Pooling/config.json");
    }
    const auto is_code = [](const std::string& name) { return name.ends_with(".py"); };
    if (!listing_ || std::ranges::any_of(*listing_, is_code)) take_named_code();
    return {found_.begin(), found_.end()};
  }

 private:
  // A Sentence Transformers module is small, and is copied with its weights.
  void consider(const std::string& name) {
    if (is_tokenizer_file(name) || is_processing_file(name) || is_quantization_file(name) ||
        is_among(name, kOthers) || is_licence(name)) {
      take(name);
    } else if (is_module_folder(name) && folder_.has_folder(name)) {
      for (const char* own : {"config.json", "model.safetensors", "pytorch_model.bin"})
        take(Folder::joined(name, own));
    } else if (name == kTemplateFolder && folder_.has_folder(name)) {
      for (const std::string& own : folder_.folder(name).list()) {
        if (own.ends_with(".jinja")) take(Folder::joined(name, own));
      }
    }
  }

  bool take(const std::string& name) {
    const bool is_unlisted = listing_ && name.find('/') == std::string::npos &&
                             !std::ranges::binary_search(*listing_, name);
    return !is_unlisted && folder_.kind_of(name) == FileKind::file && found_.insert(name).second;
  }

  // What `trust_remote_code` imports: the modules that a config names, and those that they import.
  void take_named_code() {
    for (const std::string& name : std::vector(found_.begin(), found_.end())) {
      if (!name.ends_with("config.json") && name != "modules.json") continue;
      Tree tree;
      try {
        const Value* const root = read_json_tree(*folder_.open(name), tree);
        for (const char* key : {"auto_map", "custom_pipelines"})
          add_classes(find_item(root, key), 3);
        if (name == "modules.json") add_classes(root, 2);
      } catch (const Error& error) {
        rethrow_in(printable(name), error);
      }
    }
    static const RE2 kImport(
        R"((?m)^\s*(?:from\s+\.(\w+)|from\s+\.\s+import\s+(\w+)|import\s+\.(\w+)))", RE2::Latin1);
    while (!modules_.empty()) {
      const std::string name = modules_.back() + ".py";
      modules_.pop_back();
      if (!take(name)) continue;
      const SourcePtr file = folder_.open(name);
      const std::string code = read_string(*file, 0, std::min(file->size(), Limits().header_bytes));
      re2::StringPiece rest(code);
      for (std::string a, b, c; RE2::FindAndConsume(&rest, kImport, &a, &b, &c);)
        modules_.push_back(a.append(b).append(c));
    }
  }

  // Of each text such as "modeling_own.OwnModel".
  void add_classes(const Value* value, int depth) {
    static const RE2 kClass(R"((\w+)\.\w+)");
    if (value == nullptr) return;
    if (std::string module;
        value->is<String>() && RE2::FullMatch(*value->get<String>(), kClass, &module))
      modules_.push_back(std::move(module));
    for (const Child& child : depth > 0 ? children(*value) : std::vector<Child>())
      add_classes(child.value, depth - 1);
  }

  const Folder& folder_;
  std::optional<std::vector<std::string>> listing_;
  std::set<std::string> found_;
  std::vector<std::string> modules_;
};

}  // namespace

std::vector<std::string> model_files_in(const Folder& folder) { return FileFinder(folder).run(); }

bool is_sentencepiece_file(std::string_view name) {
  return is_among(name, kSentencePieces) || name.starts_with("tokenizer.model.v");
}

bool is_vocabulary_file(std::string_view name) {
  return is_among(name, kVocabularies) || is_sentencepiece_file(name) ||
         name.ends_with(".tiktoken");
}

bool is_tokenizer_file(std::string_view name) {
  return is_vocabulary_file(name) || is_among(name, kTokenizerSettings) ||
         folder_name(name) == kTemplateFolder;
}

bool is_processing_file(std::string_view name) { return is_among(name, kProcessing); }

bool is_sentence_module_file(std::string_view name) {
  return is_module_folder(folder_name(name)) ||
         is_among(name, {"modules.json", "sentence_bert_config.json",
                         "config_sentence_transformers.json"});
}

bool is_quantization_file(std::string_view name) { return is_among(name, kQuantization); }

}  // namespace statedict::detail
