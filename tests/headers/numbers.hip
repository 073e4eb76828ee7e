// The type and value of each limit and constant. Two libraries must give the same.
#include <float.h>
#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <cfloat>
#include <climits>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <limits>

constexpr unsigned long hash(const char* text) { return *text ? hash(text + 1) * 31 + *text : 0; }
template <class T> constexpr unsigned long id() { return hash(__PRETTY_FUNCTION__); }

template <class T> struct Limits {
  typedef std::numeric_limits<T> L;
  T values[9] = {L::min(), L::max(), L::lowest(), L::epsilon(), L::round_error(), L::infinity(),
                 L::quiet_NaN(), L::signaling_NaN(), L::denorm_min()};
  int facts[22] = {L::is_specialized, L::is_signed, L::is_integer, L::is_exact, L::has_infinity,
                   L::has_quiet_NaN, L::has_signaling_NaN, L::has_denorm, L::has_denorm_loss,
                   L::round_style, L::is_iec559, L::is_bounded, L::is_modulo, L::digits, L::digits10,
                   L::max_digits10, L::radix, L::min_exponent, L::min_exponent10, L::max_exponent,
                   L::max_exponent10, L::tinyness_before};
};
template <class... T> struct All : Limits<T>... {};
__device__ All<bool, char, signed char, unsigned char, wchar_t, char16_t, char32_t, short,
               unsigned short, int, const int, unsigned, long, unsigned long, long long,
               unsigned long long, __int128, unsigned __int128, float, double, int*> limits;

#define SHOW(macro) __device__ auto value_##macro = macro; __device__ auto type_##macro = id<decltype(macro)>();
#define RANGE(name) SHOW(name##_MIN) SHOW(name##_MAX) SHOW(U##name##_MAX)
#define TYPE(name) __device__ unsigned long type_##name[] = {id<name>(), id<std::name>()};
#define WIDTH(n) \
  RANGE(INT##n) RANGE(INT_LEAST##n) RANGE(INT_FAST##n) TYPE(int##n##_t) TYPE(uint##n##_t) \
  TYPE(int_least##n##_t) TYPE(uint_least##n##_t) TYPE(int_fast##n##_t) TYPE(uint_fast##n##_t) \
  __device__ unsigned long literal_##n[] = {id<decltype(INT##n##_C(1))>(), id<decltype(UINT##n##_C(1))>()};
#define REAL(name) \
  SHOW(name##_MIN) SHOW(name##_MAX) SHOW(name##_EPSILON) SHOW(name##_DIG) SHOW(name##_MANT_DIG) \
  SHOW(name##_MIN_EXP) SHOW(name##_MAX_EXP) SHOW(name##_MIN_10_EXP) SHOW(name##_MAX_10_EXP)

WIDTH(8) WIDTH(16) WIDTH(32) WIDTH(64) RANGE(INTPTR) RANGE(INTMAX) RANGE(SHRT) RANGE(INT)
RANGE(LONG) RANGE(LLONG) RANGE(CHAR) REAL(FLT) REAL(DBL) SHOW(FLT_RADIX) SHOW(CHAR_BIT)
SHOW(SCHAR_MIN) SHOW(SCHAR_MAX) SHOW(SIZE_MAX) SHOW(PTRDIFF_MIN) SHOW(PTRDIFF_MAX)
TYPE(intptr_t) TYPE(uintptr_t) TYPE(intmax_t) TYPE(uintmax_t) TYPE(size_t) TYPE(ptrdiff_t)
TYPE(float_t) TYPE(double_t) SHOW(HUGE_VAL) SHOW(HUGE_VALF) SHOW(INFINITY) SHOW(NAN) SHOW(FP_NAN)
SHOW(FP_INFINITE) SHOW(FP_ZERO) SHOW(FP_SUBNORMAL) SHOW(FP_NORMAL) SHOW(M_E) SHOW(M_LOG2E)
SHOW(M_LOG10E) SHOW(M_LN2) SHOW(M_LN10) SHOW(M_PI) SHOW(M_PI_2) SHOW(M_PI_4) SHOW(M_1_PI)
SHOW(M_2_PI) SHOW(M_2_SQRTPI) SHOW(M_SQRT2) SHOW(M_SQRT1_2)

struct Record { char tag; double value; };
__device__ size_t layout[] = {sizeof(std::max_align_t), alignof(max_align_t), sizeof(NULL)};
static_assert(offsetof(Record, value) == 8 && id<std::nullptr_t>() == id<decltype(nullptr)>(), "");
static_assert(std::numeric_limits<int>::max() == INT_MAX && INT64_MIN == -0x7fffffffffffffff - 1, "");
#if UINT32_MAX != 0xffffffff || INT64_MIN >= 0 || ULLONG_MAX != UINT64_MAX || !__bool_true_false_are_defined
#error the limits must work in conditions
#endif

#if __cplusplus >= 201703L
static_assert(std::to_integer<int>((~std::byte{0x0f} >> 2 | std::byte{1}) << 3 ^ std::byte{9}) == 0xe1);
static_assert((std::byte{6} & std::byte{3}) == std::byte{2});
#endif
