#pragma once

// The library is compiled with hidden visibility; this marks what a shared build exports. On
// Windows the library is always static.
#if defined(__GNUC__) && !defined(_WIN32)
#define STATEDICT_API __attribute__((visibility("default")))
#else
#define STATEDICT_API
#endif
