// It has no guard, since each inclusion looks at NDEBUG again.
#include "__platform.h"
#pragma GCC poison assert_perror

#undef assert
#ifdef NDEBUG
#define assert(...) (static_cast<void>(0))
#else
#define assert(...)                                                                              \
  (static_cast<bool>(__VA_ARGS__)                                                                \
       ? void(0)                                                                                 \
       : __assert_fail(#__VA_ARGS__, __FILE__, __LINE__, __PRETTY_FUNCTION__))
#endif

// The built-in header has the device's function. This one lets host functions be parsed.
#ifndef __HIPRTC_DEFAULT_DEVICE__
extern "C" void __assert_fail(const char*, const char*, unsigned, const char*) noexcept;
#endif
