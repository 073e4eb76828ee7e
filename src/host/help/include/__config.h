// What all of the C++ headers share. Their own names are reserved ones, which no macro of a
// program can change.
#pragma once

#define __HIPRTC_ANYWHERE __attribute__((host, device))

#if __cplusplus >= 201402L
#define __HIPRTC_CONSTEXPR14 constexpr
#else
#define __HIPRTC_CONSTEXPR14 __HIPRTC_ANYWHERE inline
#endif

// Newer COMGRs embed a part of libc++, which is searched after our folder. Its <tuple> does not mix
// with our traits, so our headers give way to it, in the dialects in which it is whole.
#if __has_include(<__type_traits/integral_constant.h>) && __cplusplus >= 201402L &&                \
    (__cplusplus < 202002L || __has_include(<__type_traits/is_constant_evaluated.h>))
#define __HIPRTC_LIBCXX
#endif

namespace std {
typedef __SIZE_TYPE__ size_t;
typedef decltype(nullptr) nullptr_t;
}
