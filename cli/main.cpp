// Parses the command line and reports errors. CLI11 is slow to compile, so only this file sees it.
#include <CLI/CLI.hpp>
#include <algorithm>
#include <memory>
#include <new>
#include <sstream>

#include "base/named_limits.hpp"
#include "base/nearest.hpp"
#include "base/text.hpp"
#include "commands.hpp"
#include "generate.hpp"
#include "os/process.hpp"
#include "secrets.hpp"

namespace statedict::cli {
namespace {

constexpr const char* kOutputHelp =
    "Ends in .safetensors, .pt, .pth, .bin, .ckpt, .gguf, .npz, .npy, .delta, or / for a "
    "model's folder";

// An option that may be repeated, and takes exactly `count` words each time. The words are taken
// as they are: CLI11's own lists would swallow positionals and split a pattern such as "[a,b]".
CLI::Option* add_repeatable(CLI::App& command, const std::string& name, int count,
                            const std::function<void(const Words&)>& take,
                            const std::string& help) {
  const auto callback = [take](const CLI::results_t& words) {
    take(words);
    return true;
  };
  return command.add_option(name, callback, help)->type_size(count)->take_all();
}

CLI::Option* add_list(CLI::App& command, const std::string& name, Words& list,
                      const std::string& help) {
  return add_repeatable(
      command, name, 1, [&list](const Words& words) { list = words; }, help);
}

CLI::Option* add_step_flag(CLI::App& command, const StepFlag& flag, InputArguments& input,
                           const std::string& suffix = {}) {
  const auto take = [&input, &flag](const Words& words) { input.add_step(flag, words); };
  if (flag.operands.empty())
    return command
        .add_flag_callback(
            flag.name + suffix, [take] { take({}); }, flag.help)
        ->trigger_on_parse();
  std::string operands;
  for (const std::string& operand : flag.operands)
    operands += (operands.empty() ? "" : " ") + operand;
  return add_repeatable(command, flag.name + suffix, static_cast<int>(flag.operands.size()), take,
                        flag.help)
      ->trigger_on_parse()
      ->type_name(operands);
}

// Without `with_steps`, it takes only those that choose and name what is read.
void add_input_options(CLI::App& command, InputArguments& input, bool with_steps = true) {
  const auto take_key = [&input](const std::string& key) { input.key = key; };
  for (CLI::Option* option : {
           command
               .add_option_function<std::string>("--key", take_key,
                                                 "Use only what lies under this key or dotted path")
               ->type_name("KEY"),
           command.add_flag("--recover-names", input.open.recover_names,
                            "Give an ONNX or llama.cpp model's weights their names in PyTorch"),
           command.add_flag_callback(
               "--no-verify", [&input] { input.open.verify_checksums = false; },
               "Ignore the file's checksums"),
           add_list(command, "--base", input.bases,
                    "What a delta is made from; repeat it for a chain of deltas")
               ->type_name("FILE"),
           add_list(command, "--limit", input.limits,
                    "Change a safety limit on input files:\n" + detail::limit_names())
               ->type_name("NAME=N"),
       }) {
    option->group("Input");
  }
  for (const StepFlag& flag : step_flags()) {
    const bool is_of_input =
        is_filter({&flag, {}}) || flag.name == "--remap" || flag.name == "--dequantize";
    if (with_steps || is_of_input)
      add_step_flag(command, flag, input)
          ->group("Steps, in the order given (RE is a regular expression)");
  }
}

void add_precision_options(CLI::App& command, OutputArguments& output) {
  command
      .add_option("--dtype", output.dtype,
                  "Cast floats, except step counts, optimizer state and scales")
      ->type_name("T");
  add_list(command, "--keep-dtype", output.keep_dtype,
           "Keep the dtype of matching tensors; may be repeated")
      ->type_name("RE");
}

void add_output_options(CLI::App& command, OutputArguments& output) {
  command
      .add_option("--format", output.format,
                  "pytorch, safetensors, gguf, npz, npy, delta or pytorch-distributed, whatever "
                  "OUT ends in")
      ->type_name("F");
  add_precision_options(command, output);
  command
      .add_option("--max-shard-size", output.max_shard_size,
                  "Write shards and an index: 2GB, 500MiB")
      ->transform(CLI::AsSizeValue(true).description(""))
      ->type_name("SIZE");
  command
      .add_option("--config-from", output.config_from,
                  "Take the config and tokenizer from this folder")
      ->type_name("FOLDER");
  command
      .add_option("--family", output.family,
                  "For a llama.cpp model: a family's name or JSON file, or none to keep the names")
      ->type_name("NAME");
  command.add_option("--outtype", output.outtype, "GGUF quantization: F16, Q8_0, Q4_K_M and so on")
      ->type_name("T");
  command.add_option("--imatrix", output.imatrix, "A file of llama-imatrix, for --outtype")
      ->type_name("FILE");
  command.add_flag("--force", output.force, "Replace OUT if it exists");
  command.add_flag("--no-sync", output.no_sync, "Skip fsync: faster, but unsafe in a power cut");
  command.add_flag("--sequential", output.sequential,
                   "For a mount that only writes files in order");
}

void add_file(CLI::App& command, const std::string& name, std::string& path) {
  command.add_option(name, path, "A checkpoint: a file, a folder, a shard index or a URL")
      ->required()
      ->type_name("");
}

// The parser, and the exit status of the command that it ran.
struct Program {
  CLI::App app{"Inspects and converts checkpoints, and never runs code from them.", "statedict"};
  int status = 0;

  // The arguments live as long as the program.
  template <class Arguments>
  std::pair<CLI::App*, Arguments*> add(const std::string& name, int (*run)(const Arguments&),
                                       const std::string& summary, const std::string& examples) {
    const auto arguments = std::make_shared<Arguments>();
    CLI::App* command = app.add_subcommand(name, summary)->group("Commands");
    command->footer("Examples:\n" + examples);
    command->callback([this, run, arguments] { status = run(*arguments); });
    return {command, arguments.get()};
  }
};

void add_inspect(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, inspect, "List the tensors and the other values",
                  "  statedict inspect model.safetensors\n"
                  "  statedict inspect run.ckpt --key model --include 'attn' --stats\n"
                  "  statedict inspect Llama-3.2-1B/ --json --checksums");
  add_file(*command, "FILE", arguments->file);
  command->add_flag("--json", arguments->json, "Print one JSON object");
  command->add_flag("--checksums", arguments->checksums, "Add the CRC-32 of each tensor's values");
  command->add_flag("--stats", arguments->stats, "Add min, max, mean, std, NaNs and infinities");
  command->add_flag("--all", arguments->all, "List every layer and value separately");
  add_input_options(*command, arguments->input);
}

void add_show(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, show, "Print the contents of one tensor or value",
                  "  statedict show net.pt fc1.weight\n"
                  "  statedict show run.ckpt optimizer.param_groups.0\n"
                  "  statedict show output.pt --all --digits 8");
  add_file(*command, "FILE", arguments->file);
  const auto take_name = [&shown = arguments->name](const std::string& word) { shown = word; };
  command
      ->add_option_function<std::string>("NAME", take_name,
                                         "A dotted name; by default the file's only tensor")
      ->type_name("");
  command->add_flag("--all", arguments->all, "Print every element");
  command->add_option("--digits", arguments->digits, "Digits after the decimal point (default 4)")
      ->check(CLI::Range(0, 30).description(""))
      ->type_name("N");
  add_input_options(*command, arguments->input);
}

void add_convert(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, convert, "Write a checkpoint in another format, dtype or sharding",
                  "  statedict convert model.pt model.safetensors\n"
                  "  statedict convert run.ckpt net.safetensors --key model --dtype bfloat16\n"
                  "  statedict convert big.pt out/model.safetensors --max-shard-size 2GB\n"
                  "  statedict convert base/ tuned/ --merge-lora adapter/ --dtype bfloat16\n"
                  "  statedict convert tuned/ tuned.gguf --outtype Q4_K_M\n"
                  "  statedict convert new.pt step.delta --base old.pt");
  add_file(*command, "IN", arguments->file);
  command->add_option("OUT", arguments->output.path, kOutputHelp)->required()->type_name("");
  add_output_options(*command, arguments->output);
  add_input_options(*command, arguments->input);
}

void add_average(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, average, "Write the mean of several checkpoints",
                  "  statedict average step-800.pt step-900.pt step-1000.pt -o soup.safetensors\n"
                  "  statedict average base/ tuned/ --weights 1,3 -o mixed/");
  command->add_option("FILES", arguments->files, "Checkpoints of any formats")
      ->required()
      ->type_name("");
  command->add_option("-o,--output", arguments->output.path, kOutputHelp)
      ->required()
      ->type_name("OUT");
  command
      ->add_option("--weights", arguments->weights, "One for each file, divided by their sum: 1,3")
      ->type_name("W,...");
  add_output_options(*command, arguments->output);
  add_input_options(*command, arguments->input);
}

void add_publish(Program& program, const char* name) {
  const auto [command, arguments] = program.add(
      name, publish, "Publish weights for workers, in a folder or a bucket",
      "  statedict publish step-7.pt --to s3://runs/policy --version 7\n"
      "  statedict publish run.ckpt --to policy/ --version 8 --key model --dtype bfloat16");
  add_file(*command, "FILE", arguments->file);
  command->add_option("--to", arguments->output.path, "The channel's folder or s3:// URL")
      ->required()
      ->type_name("FOLDER");
  command
      ->add_option("--version", arguments->version,
                   "Its number, which must exceed the channel's latest")
      ->required()
      ->check(CLI::NonNegativeNumber.description(""))
      ->type_name("N");
  command
      ->add_option("--whole-every", arguments->whole_every,
                   "Store every Nth version whole too (default 20)")
      ->check(CLI::PositiveNumber.description(""))
      ->type_name("N");
  add_precision_options(*command, arguments->output);
  add_input_options(*command, arguments->input);
}

void add_refit(Program& program, const char* name) {
  const auto [command, arguments] = program.add(
      name, refit, "Put new weights into an ONNX model, without exporting it again",
      "  statedict refit model.onnx --old old.pt --new tuned/ -o tuned.onnx\n"
      "  statedict refit model.onnx --old base/ --new tuned/ -o tuned.onnx --exclude pooler");
  command->add_option("MODEL", arguments->graph, "The ONNX model")->required()->type_name("");
  command->add_option("--old", arguments->old_weights, "The weights that it was exported from")
      ->required()
      ->type_name("FILE");
  command->add_option("--new", arguments->new_weights, "The weights that it is to have")
      ->required()
      ->type_name("FILE");
  command->add_option("-o,--output", arguments->output.path, "The new model")
      ->required()
      ->type_name("OUT");
  add_list(*command, "--keep", arguments->keep,
           "A constant of the graph that is not made from weights")
      ->type_name("NAME");
  command
      ->add_option("--write-recipe", arguments->recipe,
                   "Save the steps from weights to the graph's tensors")
      ->type_name("FILE");
  command->add_flag("--force", arguments->output.force, "Replace OUT if it exists");
  command->add_flag("--no-sync", arguments->output.no_sync,
                    "Skip fsync: faster, but unsafe in a power cut");
  add_input_options(*command, arguments->input, false);
}

void add_digest(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, digest, "Print a hash of the contents, the same in every format",
                  "  statedict digest model.pt model.safetensors\n"
                  "  statedict digest step.delta --base old.pt");
  command->add_option("FILES", arguments->files, "Checkpoints of any formats")
      ->required()
      ->type_name("");
  add_input_options(*command, arguments->input);
}

void add_diff(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, diff, "Compare the values of A with those of B, the reference",
                  "  statedict diff port.safetensors reference.pt --atol 1e-4\n"
                  "  statedict diff run.ckpt model.safetensors --key model\n"
                  "  statedict diff run.ckpt run.ckpt --key ema --key-b model\n"
                  "  statedict diff tuned/ base/ --merge-lora-b adapter/\n\n"
                  "Steps change A. With -b at the end of its flag, a step changes B.");
  add_file(*command, "A", arguments->actual);
  add_file(*command, "B", arguments->expected);
  command->add_option("--rtol", arguments->rtol, "Relative tolerance; by default the dtype's")
      ->type_name("R");
  command->add_option("--atol", arguments->atol, "Absolute tolerance; by default the dtype's")
      ->type_name("A");
  command->add_option("--norm", arguments->norm, "Pass a tensor if norm(A - B) <= R * norm(B)")
      ->type_name("R");
  command->add_flag("--sort", arguments->sort, "Sort by the error's norm over B's, largest first");
  command->add_option("--html", arguments->html, "Also write the report as HTML")
      ->type_name("FILE");
  command->add_flag("--no-equal-nan", arguments->no_equal_nan, "NaN on both sides is a difference");
  const auto take_key = [&key = arguments->for_expected.key](const std::string& word) {
    key = word;
  };
  command
      ->add_option_function<std::string>(
          "--key-b", take_key, "B's key; without it, --key applies to each file that has it")
      ->type_name("KEY");
  command->add_flag("--json", arguments->json, "Print one JSON object");
  command->add_flag("--all", arguments->all, "List more than the first 20 differences");
  for (const StepFlag& flag : step_flags()) {
    if (!is_filter({&flag, {}}))
      add_step_flag(*command, flag, arguments->for_expected, "-b")->group("");
  }
  add_input_options(*command, arguments->input);
}

void add_scaffold(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, scaffold, "Print C++ structs that load the checkpoint",
                  "  statedict scaffold model.safetensors > model.hpp\n"
                  "  statedict scaffold run.ckpt --key model --name Net");
  add_file(*command, "FILE", arguments->file);
  command->add_option("--name", arguments->name, "Name of the outermost struct (default Model)")
      ->type_name("TYPE");
  add_input_options(*command, arguments->input);
}

void add_embed(Program& program, const char* name) {
  const auto [command, arguments] = program.add(
      name, embed, "Write the tensors as constant arrays in C99",
      "  statedict embed net.pt --name weights -o generated/\n"
      "  statedict embed net.pt --fold-batch-norm 'conv(\\d)$' 'bn$1' --quantize 'weight$' int8\n"
      "  statedict embed model.safetensors --name model --whole");
  add_file(*command, "FILE", arguments->file);
  command
      ->add_option("--name", arguments->name,
                   "Write NAME.h and NAME.c, with symbols NAME_* (default weights)")
      ->type_name("NAME");
  command->add_option("-o,--output", arguments->output.path, "Where to write them (default .)")
      ->type_name("FOLDER");
  command->add_flag("--force", arguments->output.force, "Replace files that embed did not write");
  command->add_flag("--whole", arguments->whole, "Embed a whole file as one array, for sd::open");
  command
      ->add_option("--format", arguments->output.format,
                   "Format for --whole: pytorch, safetensors, gguf or npz")
      ->type_name("F");
  add_precision_options(*command, arguments->output);
  add_input_options(*command, arguments->input);
}

void add_verify(Program& program, const char* name) {
  const auto [command, arguments] =
      program.add(name, verify, "Read every tensor's bytes and check the file's checksums",
                  "  statedict verify run.ckpt\n"
                  "  statedict verify run/*.pt --finite --json\n"
                  "  statedict verify Llama-3.2-1B/");
  command->add_option("FILES", arguments->files, "Checkpoints, or folders of them")
      ->required()
      ->type_name("");
  command->add_flag("--finite", arguments->finite, "Also name the tensors with NaN or infinity");
  command->add_flag("--json", arguments->json, "Print one JSON object");
  add_input_options(*command, arguments->input, false);
}

CommandHelp help_of(const CLI::App& app) {
  CommandHelp help{app.get_name(), app.get_description(), app.get_footer()};
  for (const CLI::Option* option : app.get_options()) {
    Words flags;
    for (const std::string& letter : option->get_snames()) flags.push_back("-" + letter);
    for (const std::string& word : option->get_lnames()) flags.push_back("--" + word);
    const int count = option->get_items_expected_max() == 0 ? 0 : option->get_type_size();
    const std::string operands = flags.empty() ? option->get_name()
                                 : count > 0   ? option->get_type_name()
                                               : "";
    help.options.push_back(
        {flags, operands, option->get_description(), count, option->get_group().empty()});
  }
  for (const CLI::App* command : app.get_subcommands({}))
    help.commands.push_back(help_of(*command));
  return help;
}

void set_up(Program& program, std::string_view word);

int generate(const std::string& kind) {
  Program whole;
  set_up(whole, "");
  print(generated(kind, help_of(whole.app), STATEDICT_VERSION));
  return 0;
}

void add_generate(Program& program, const char* name) {
  const auto [command, kind] =
      program.add(name, generate, "Print a shell's completions, or the man page",
                  "  source <(statedict generate bash)\n"
                  "  statedict generate man | man -l -");
  command->add_option("KIND", *kind, "bash, zsh, fish or man")->required()->type_name("");
}

// Adds only the command that `word` names, if it names one, since each slows the start.
void add_commands(Program& program, std::string_view word) {
  struct Command {
    const char* name;
    void (*add)(Program&, const char*);
  };
  const std::initializer_list<Command> commands = {
      {"inspect", add_inspect}, {"show", add_show},       {"convert", add_convert},
      {"average", add_average}, {"diff", add_diff},       {"verify", add_verify},
      {"digest", add_digest},   {"publish", add_publish}, {"scaffold", add_scaffold},
      {"embed", add_embed},     {"refit", add_refit},     {"generate", add_generate}};
  const bool is_named =
      std::ranges::any_of(commands, [&](const Command& command) { return command.name == word; });
  for (const Command& command : commands) {
    if (!is_named || command.name == word) command.add(program, command.name);
  }
}

std::optional<std::string> unknown_option(const CLI::App& command) {
  const Words left = command.remaining();
  if (left.empty() || !left[0].starts_with('-') || left[0] == "--") return std::nullopt;
  const std::string given = left[0].substr(0, left[0].find('='));
  Words flags;
  for (const CLI::Option* option : command.get_options()) {
    for (const std::string& word : option->get_lnames()) flags.push_back("--" + word);
  }
  const std::vector<std::string_view> known(flags.begin(), flags.end());
  const auto nearest = detail::nearest_name(given, known);
  return "unknown option " + left[0] +
         (nearest ? " (did you mean " + std::string(*nearest) + "?)" : "");
}

// CLI11 says that a command is missing even when it was only mistyped.
std::string usage_error(const CLI::App& app, const CLI::ParseError& error,
                        const std::vector<std::string_view>& arguments) {
  const auto shown = [&](const std::string& text) {
    return detail::printable(without_secrets(text, arguments));
  };
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  if (!chosen.empty()) {
    return shown(unknown_option(*chosen[0]).value_or(error.what())) + "; see statedict " +
           chosen[0]->get_name() + " --help";
  }
  Words names;
  for (const CLI::App* command : app.get_subcommands({})) names.push_back(command->get_name());
  const Words given = app.remaining();
  const std::string wrong =
      given.empty() ? "no command given" : "unknown command '" + shown(given[0]) + "'";
  const std::vector<std::string_view> known(names.begin(), names.end());
  if (const auto nearest = given.empty() ? std::nullopt : detail::nearest_name(given[0], known))
    return wrong + "; did you mean '" + std::string(*nearest) + "'?";
  return wrong + "; use one of " + detail::list_text(names, names.size()) +
         ", or see statedict --help";
}

void set_up(Program& program, std::string_view word) {
  CLI::App& app = program.app;
  app.set_version_flag("--version", "statedict " STATEDICT_VERSION, "Print the version and exit");
  app.allow_windows_style_options(false);
  app.require_subcommand(1);
  app.get_formatter()->label("SUBCOMMAND", "COMMAND");
  app.get_formatter()->column_width(24);
  app.footer(
      "Examples:\n"
      "  statedict inspect model.pt\n"
      "  statedict show model.pt fc1.weight\n"
      "  statedict help inspect\n\n"
      "Exit status: 0 on success, 1 if diff or verify --finite found something, 2 on any error.");
  add_commands(program, word);
}

int run(Words words) {
  Program program;
  CLI::App& app = program.app;
  set_up(program, words.empty() ? "" : words[0]);
  // `help convert` is `convert --help`.
  if (!words.empty() && words[0] == "help") {
    words.erase(words.begin());
    if (words.empty() || words[0] == "help" ||
        !app.get_subcommands(
                [&](const CLI::App* command) { return command->get_name() == words[0]; })
             .empty())
      words.emplace_back("--help");
  }
  try {
    app.parse(Words(words.rbegin(), words.rend()));
  } catch (const CLI::Success& request) {
    std::ostringstream text;
    app.exit(request, text);
    print(text.str());
  } catch (const CLI::ParseError& error) {
    print_error(usage_error(app, error, {words.begin(), words.end()}));
    return kErrorStatus;
  }
  return program.status;
}

}  // namespace
}  // namespace statedict::cli

int main(int argc, char** argv) {
  namespace cli = statedict::cli;
  try {
    return cli::run(statedict::detail::start_command(argc, argv));
  } catch (const std::bad_alloc&) {
    cli::print_error("out of memory");
  } catch (const std::exception& error) {
    cli::print_error(error.what());
  }
  return cli::kErrorStatus;
}
