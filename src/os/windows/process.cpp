#include "os/process.hpp"

#include <fcntl.h>
#include <io.h>

#include <cstdlib>
#include <cstring>
#include <new>

#include "os/paths.hpp"
#include "os/windows/system.hpp"
// It needs windows.h first.
#include <shellapi.h>

namespace statedict::detail {

std::vector<std::string> start_command(int /*argc*/, char** /*argv*/) {
  for (std::FILE* const stream : {stdin, stdout, stderr}) _setmode(_fileno(stream), _O_BINARY);
  // The console outlives the process, so it gets its code page back.
  static const UINT usual_page = GetConsoleOutputCP();
  if (SetConsoleOutputCP(CP_UTF8) != 0) std::atexit([] { SetConsoleOutputCP(usual_page); });
  for (const DWORD stream : {STD_OUTPUT_HANDLE, STD_ERROR_HANDLE}) {
    if (DWORD mode = 0; GetConsoleMode(GetStdHandle(stream), &mode) != 0)
      SetConsoleMode(GetStdHandle(stream), mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
  }

  // `argv` has lost what the system's code page lacks.
  int count = 0;
  wchar_t** const words = CommandLineToArgvW(GetCommandLineW(), &count);
  if (words == nullptr) throw std::bad_alloc();
  const std::unique_ptr<void, decltype(&LocalFree)> owner(static_cast<void*>(words), LocalFree);
  std::vector<std::string> arguments;
  for (int i = 1; i < count; ++i) arguments.push_back(utf8_of(words[i]));
  return arguments;
}

std::string environment_variable(const char* name) {
  const wchar_t* const value = _wgetenv(std::wstring(name, name + std::strlen(name)).c_str());
  return value == nullptr ? "" : utf8_of(value);
}

// `_isatty` would take NUL for one too.
bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  // NOLINTNEXTLINE(performance-no-int-to-ptr)
  return GetConsoleMode(reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream))), &mode) != 0;
}

std::FILE* open_stdio(const std::string& path, bool for_writing) {
  return _wfopen(long_path(path_from(path)).c_str(), for_writing ? L"wb" : L"rb");
}

void watch_forks(void (* /*before*/)(), void (* /*after*/)()) {}

}  // namespace statedict::detail
