// A file on a server, read by ranges.
#pragma once

#include "remote/session.hpp"

namespace statedict::detail {

struct OpenedFile {
  SourcePtr source;  ///< Null if the server refuses it.
  Reply reply;       ///< To the first request.
};

/// One request gives the file's size, its version and its first bytes. Every later answer must be
/// of that version. `name` is already printable. `lasting_url` says, from the first reply, where to
/// ask for that version later.
OpenedFile open_remote_file(const std::shared_ptr<Session>& session, const Url& url,
                            std::string name,
                            const std::function<Url(const Reply&)>& lasting_url = {});

}  // namespace statedict::detail
