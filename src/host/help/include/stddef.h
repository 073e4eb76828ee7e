// The C library asks for single parts with `__need_` macros. It gets them all.
#undef __need_size_t
#undef __need_ptrdiff_t
#undef __need_wchar_t
#undef __need_wint_t
#undef __need_NULL
#undef NULL
#define NULL __null

#ifndef __HIPRTC_STDDEF_H
#define __HIPRTC_STDDEF_H
typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef struct {
  alignas(long long) long long __integer;
  alignas(long double) long double __floating;
} max_align_t;
#define offsetof(type, member) __builtin_offsetof(type, member)
#endif
