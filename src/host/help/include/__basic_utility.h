// The part of <utility> that libc++'s <tuple> also has.
#pragma once
#include <type_traits>

namespace std {
template <class _Tp> constexpr typename remove_reference<_Tp>::type&& move(_Tp&& __value) noexcept {
  return static_cast<typename remove_reference<_Tp>::type&&>(__value);
}
template <class _Tp> constexpr _Tp&& forward(typename remove_reference<_Tp>::type& __value) noexcept {
  return static_cast<_Tp&&>(__value);
}
template <class _Tp>
constexpr _Tp&& forward(typename remove_reference<_Tp>::type&& __value) noexcept {
  static_assert(!__is_lvalue_reference(_Tp), "an rvalue cannot be forwarded as an lvalue");
  return static_cast<_Tp&&>(__value);
}

template <class _Tp>
__HIPRTC_CONSTEXPR14 __if<is_move_constructible<_Tp>::value && is_move_assignable<_Tp>::value>
swap(_Tp& __a, _Tp& __b) noexcept(is_nothrow_move_constructible<_Tp>::value &&
                                  is_nothrow_move_assignable<_Tp>::value) {
  _Tp __old = std::move(__a);
  __a = std::move(__b);
  __b = std::move(__old);
}
template <class _Tp, size_t _Size>
__HIPRTC_CONSTEXPR14 void swap(_Tp (&__a)[_Size], _Tp (&__b)[_Size]) {
  for (size_t __i = 0; __i < _Size; ++__i) swap(__a[__i], __b[__i]);
}

// Structured bindings look for a size in any type, so a missing one must not be an error.
template <class> struct tuple_size;
template <class _Tp, class = void> struct __size_of {};
template <class _Tp>
struct __size_of<_Tp, __if_valid<decltype(tuple_size<_Tp>::value)>>
    : integral_constant<size_t, tuple_size<_Tp>::value> {};
template <class _Tp> struct tuple_size<const _Tp> : __size_of<_Tp> {};

template <size_t, class> struct tuple_element;
template <size_t _Index, class _Tp> struct tuple_element<_Index, const _Tp> {
  typedef const typename tuple_element<_Index, _Tp>::type type;
};

#if __cplusplus >= 201402L
#define __cpp_lib_exchange_function 201304L
#define __cpp_lib_integer_sequence 201304L
#define __cpp_lib_tuple_element_t 201402L
template <size_t _Index, class _Tp>
using tuple_element_t = typename tuple_element<_Index, _Tp>::type;

template <class _Tp, class _Up = _Tp> constexpr _Tp exchange(_Tp& __place, _Up&& __value) {
  _Tp __old = std::move(__place);
  __place = std::forward<_Up>(__value);
  return __old;
}

template <class _Int, _Int... _Values> struct integer_sequence {
  typedef _Int value_type;
  static constexpr size_t size() noexcept { return sizeof...(_Values); }
};
template <class _Int, _Int _Count>
using make_integer_sequence = __make_integer_seq<integer_sequence, _Int, _Count>;
template <size_t... _Values> using index_sequence = integer_sequence<size_t, _Values...>;
template <size_t _Count> using make_index_sequence = make_integer_sequence<size_t, _Count>;
template <class... _Types> using index_sequence_for = make_index_sequence<sizeof...(_Types)>;
#endif

#if __cplusplus >= 201703L
template <class _Tp> inline constexpr size_t tuple_size_v = tuple_size<_Tp>::value;
#endif
}
