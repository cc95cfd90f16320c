#pragma once

// The library is compiled with hidden visibility; this marks what a shared build exports.
#define STATEDICT_API __attribute__((visibility("default")))
