#include "c/answers.hpp"

#include <new>

#include "os/thread_objects.hpp"
#include "statedict/error.hpp"

namespace statedict::detail {
namespace {

struct Message {
  std::string text;
  bool is_lost = false;
};

statedict_status status_for(ErrorKind kind) {
  switch (kind) {
    case ErrorKind::io:
      return STATEDICT_ERROR_IO;
    case ErrorKind::unsupported:
      return STATEDICT_ERROR_UNSUPPORTED;
    case ErrorKind::corrupt:
      return STATEDICT_ERROR_CORRUPT;
    case ErrorKind::checksum:
      return STATEDICT_ERROR_CHECKSUM;
    case ErrorKind::not_found:
      return STATEDICT_ERROR_NOT_FOUND;
    case ErrorKind::mismatch:
      return STATEDICT_ERROR_MISMATCH;
    case ErrorKind::range:
      return STATEDICT_ERROR_RANGE;
    case ErrorKind::limit:
      return STATEDICT_ERROR_LIMIT;
    case ErrorKind::invalid_argument:
      return STATEDICT_ERROR_INVALID_ARGUMENT;
    case ErrorKind::device:
      break;
  }
  return STATEDICT_ERROR_OTHER;
}

}  // namespace

statedict_status answer(statedict_status status, std::string_view text) noexcept {
  Message* const message = thread_object<Message>();
  if (message == nullptr) return status;
  try {
    message->is_lost = false;
    message->text = text;
  } catch (const std::bad_alloc&) {
    message->is_lost = true;
  }
  return status;
}

statedict_status answer_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return answer(status_for(error.kind()), error.what());
  } catch (const std::bad_alloc&) {
    return answer(STATEDICT_ERROR_LIMIT, "out of memory");
  } catch (const std::exception& error) {
    return answer(STATEDICT_ERROR_OTHER, error.what());
  } catch (...) {
    return answer(STATEDICT_ERROR_OTHER, "an unknown error");
  }
}

std::string lines_of(std::span<const std::string> notes) {
  std::string text;
  for (const std::string& note : notes) text.append(text.empty() ? "" : "\n").append(note);
  return text;
}

extern "C" STATEDICT_API const char* statedict_message() {
  const Message* const message = thread_object<Message>();
  return message == nullptr || message->is_lost ? "there is no memory for the message"
                                                : message->text.c_str();
}

}  // namespace statedict::detail
