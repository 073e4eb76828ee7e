// What all of the C++ headers share. Their own names are reserved ones, which no macro of a
// program can change.
#pragma once

#define __HIPRTC_ANYWHERE __attribute__((host, device))

#if __cplusplus >= 201402L
#define __HIPRTC_CONSTEXPR14 constexpr
#else
#define __HIPRTC_CONSTEXPR14 __HIPRTC_ANYWHERE inline
#endif

namespace std {
typedef __SIZE_TYPE__ size_t;
typedef decltype(nullptr) nullptr_t;
}
