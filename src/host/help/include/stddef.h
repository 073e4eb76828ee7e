// It has no guard, since the C library asks for single parts with `__need_` macros.
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;

#if !defined(__need_size_t) && !defined(__need_ptrdiff_t) && !defined(__need_wchar_t) &&           \
    !defined(__need_wint_t) && !defined(__need_NULL)
#define __need_NULL
#ifndef __HIPRTC_STDDEF_H
#define __HIPRTC_STDDEF_H
typedef struct {
  alignas(long long) long long __integer;
  alignas(long double) long double __floating;
} max_align_t;
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif
#endif

#ifdef __need_NULL
#undef NULL
#define NULL __null
#endif

#undef __need_size_t
#undef __need_ptrdiff_t
#undef __need_wchar_t
#undef __need_wint_t
#undef __need_NULL
