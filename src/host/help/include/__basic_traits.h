// The traits that ROCm 6 gave every program. Programs of that time define others themselves.
#pragma once
#include "__config.h"

namespace std {
template <class _Tp, _Tp _Value> struct integral_constant {
  static constexpr _Tp value = _Value;
  typedef _Tp value_type;
  typedef integral_constant type;
  constexpr operator _Tp() const noexcept { return _Value; }
  constexpr _Tp operator()() const noexcept { return _Value; }
};
#if __cplusplus < 201703L
template <class _Tp, _Tp _Value> constexpr _Tp integral_constant<_Tp, _Value>::value;
#endif

template <bool _Value> using __truth = integral_constant<bool, _Value>;
typedef __truth<true> true_type;
typedef __truth<false> false_type;

template <bool, class = void> struct enable_if {};
template <class _Tp> struct enable_if<true, _Tp> { typedef _Tp type; };

template <class _Tp, class _Up> struct is_same : __truth<__is_same(_Tp, _Up)> {};
template <class _From, class _To> struct is_convertible : __truth<__is_convertible(_From, _To)> {};

template <class _Tp, class... _Choices> struct __among : false_type {};
template <class _Tp, class _First, class... _Rest>
struct __among<_Tp, _First, _Rest...>
    : __truth<__is_same(__remove_cv(_Tp), _First) || __among<_Tp, _Rest...>::value> {};

// Clang's own tests also accept _BitInt and _Float16, which libstdc++ does not.
template <class _Tp>
struct is_integral
    : __truth<__among<_Tp, bool, char, signed char, unsigned char, wchar_t, char16_t, char32_t,
#ifdef __cpp_char8_t
                      char8_t,
#endif
                      short, unsigned short, int, unsigned, long, unsigned long, long long,
                      unsigned long long, __int128, unsigned __int128>::value> {};
template <class _Tp>
struct is_floating_point : __truth<__among<_Tp, float, double, long double>::value> {};
template <class _Tp>
struct is_arithmetic : __truth<is_integral<_Tp>::value || is_floating_point<_Tp>::value> {};
template <class _Tp>
struct is_signed : __truth<is_arithmetic<_Tp>::value && __is_signed(_Tp)> {};
template <class _Tp>
struct is_scalar : __truth<is_arithmetic<_Tp>::value || __is_enum(_Tp) || __is_pointer(_Tp) ||
                           __is_member_pointer(_Tp) || __among<_Tp, nullptr_t>::value> {};
}
