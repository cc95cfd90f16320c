#include "save/save_to_store.hpp"

#include "base/fail.hpp"
#include "base/text.hpp"
#include "io/own_store.hpp"

namespace statedict::detail {

SaveReport save(const StorePath& place, const Field& model, const SaveOptions& options) {
  return save(place, model, options, {});
}

SaveReport save(const StorePath& place, const Field& model, const SaveOptions& options,
                const SaveExtras& extras) {
  if (const auto path = local_path_of(place)) return save(*path, model, options, extras);
  try {
    const Located located = locate_in_store(place);
    if (!located.output)
      fail(ErrorKind::unsupported, "it is a URL, and of those only s3:// can be saved to");
    return save_in(*located.output, located.name, model, options, extras);
  } catch (const Error& error) {
    rethrow_in("cannot save " + printable(place.location()), error);
  }
}

}  // namespace statedict::detail
