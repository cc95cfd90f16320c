#include "generate.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "base/fail.hpp"
#include "base/text.hpp"

namespace statedict::cli {
namespace {

// One line, with a backslash before each of the `special` characters.
std::string backslashed(std::string_view text, std::string_view special) {
  std::string line;
  for (const char letter : text) {
    if (special.find(letter) != std::string_view::npos) line += '\\';
    line += letter == '\n' ? ' ' : letter;
  }
  return line;
}

std::string shell_quoted(std::string_view text) {
  std::string word = "'";
  for (const char letter : text) word += letter == '\'' ? R"('\'')" : std::string(1, letter);
  return word + "'";
}

std::string all_flags(const CommandHelp& command) {
  std::string words;
  for (const OptionHelp& option : command.options) {
    for (const std::string& flag : option.flags) words += flag + ' ';
  }
  return words;
}

std::string for_bash(const CommandHelp& program) {
  std::string names = "help";
  std::string cases;
  for (const CommandHelp& command : program.commands) {
    names += ' ' + command.name;
    cases += fmt::format("      {}) words='{}' ;;\n", command.name, all_flags(command));
  }
  return fmt::format(R"sh(_statedict() {{
  local word=${{COMP_WORDS[COMP_CWORD]}} words=
  if ((COMP_CWORD == 1)) || [[ ${{COMP_WORDS[1]}} == help ]]; then
    words='{}{}'
  elif [[ $word == -* ]]; then
    case ${{COMP_WORDS[1]}} in
{}    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}}
complete -o default -F _statedict statedict
)sh",
                     all_flags(program), names, cases);
}

std::string for_zsh(const CommandHelp& program) {
  std::string names;
  std::string cases;
  for (const CommandHelp& command : program.commands) {
    names += fmt::format("    {}\n", shell_quoted(command.name + ':' + command.summary));
    cases += fmt::format("  {}) _arguments \\\n", command.name);
    for (const OptionHelp& option : command.options) {
      for (const std::string& flag : option.flags) {
        std::string rule = fmt::format("*{}[{}]", flag, backslashed(option.text, "[]:\\"));
        for (int i = 0; i < option.count; ++i)
          rule += ":" + backslashed(option.operands, ":") + ":_files";
        cases += fmt::format("    {} \\\n", shell_quoted(rule));
      }
    }
    cases += "    '*:file:_files' ;;\n";
  }
  return fmt::format(R"sh(#compdef statedict
if ((CURRENT == 2)) || [[ $words[2] == help ]]; then
  local -a choices=(
{}  )
  _describe command choices
  return
fi
shift words
((CURRENT--))
case $words[1] in
{}esac
)sh",
                     names, cases);
}

std::string for_fish(const CommandHelp& program) {
  std::string script;
  for (const CommandHelp& command : program.commands) {
    script += fmt::format("complete -c statedict -f -n __fish_use_subcommand -a {} -d '{}'\n",
                          command.name, backslashed(command.summary, "'\\"));
    for (const OptionHelp& option : command.options) {
      if (option.flags.empty()) continue;
      script +=
          fmt::format("complete -c statedict -n '__fish_seen_subcommand_from {}'", command.name);
      for (const std::string& flag : option.flags)
        script += flag.starts_with("--") ? " -l " + flag.substr(2) : " -s " + flag.substr(1);
      script += fmt::format("{} -d '{}'\n", option.count > 0 ? " -r" : "",
                            backslashed(option.text, "'\\"));
    }
  }
  return script;
}

// `\&` keeps a line that starts with a dot or an apostrophe from being a request.
std::string roff(std::string_view text) {
  std::string lines = "\\&";
  for (const char letter : text) {
    lines += letter == '\\'   ? "\\e"
             : letter == '-'  ? "\\-"
             : letter == '\'' ? "\\(aq"
             : letter == '\n' ? "\n\\&"
                              : std::string(1, letter);
  }
  return lines;
}

std::string man_options(const CommandHelp& command) {
  std::string page;
  for (const OptionHelp& option : command.options) {
    if (option.is_hidden) continue;
    page += fmt::format(".TP\n\\fB{}\\fR \\fI{}\\fR\n{}\n",
                        roff(fmt::format("{}", fmt::join(option.flags, ", "))),
                        roff(option.operands), roff(option.text));
  }
  return page + fmt::format(".PP\n.nf\n{}\n.fi\n", roff(command.footer));
}

std::string man_page(const CommandHelp& program, const std::string& version) {
  std::string page = fmt::format(
      ".TH STATEDICT 1 \"\" \"statedict {}\"\n.SH NAME\nstatedict \\- {}\n.SH SYNOPSIS\n"
      "\\fBstatedict\\fR \\fICOMMAND\\fR [\\fIOPTIONS\\fR]\n.SH OPTIONS\n{}.SH COMMANDS\n",
      version, roff(program.summary), man_options(program));
  for (const CommandHelp& command : program.commands) {
    page += fmt::format(".SS statedict {}\n{}.\n{}", command.name, roff(command.summary),
                        man_options(command));
  }
  return page;
}

}  // namespace

std::string generated(const std::string& kind, const CommandHelp& program,
                      const std::string& version) {
  if (kind == "bash") return for_bash(program);
  if (kind == "zsh") return for_zsh(program);
  if (kind == "fish") return for_fish(program);
  if (kind == "man") return man_page(program, version);
  detail::fail(ErrorKind::invalid_argument, "cannot generate '{}'; use bash, zsh, fish or man",
               detail::printable(kind));
}

}  // namespace statedict::cli
