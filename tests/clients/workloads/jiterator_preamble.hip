#pragma clang force_cuda_host_device begin
#define POSITIVE_INFINITY __int_as_float(0x7f800000)
#define NOT_A_NUMBER __int_as_float(0x7fffffff)
#define UNSUPPORTED_TYPE ;

typedef long long int int64_t;
typedef unsigned int uint32_t;
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
static_assert(sizeof(int64_t) == 8 && sizeof(uint32_t) == 4, "unexpected sizes");
constexpr int block_size = 256, items_per_thread = 4, max_dimensions = 25;

namespace std {
template <class T, T v> struct integral_constant { static constexpr T value = v; };
using true_type = integral_constant<bool, true>;
using false_type = integral_constant<bool, false>;
template <class, class> struct is_same : false_type {};
template <class T> struct is_same<T, T> : true_type {};
template <bool, class T = void> struct enable_if {};
template <class T> struct enable_if<true, T> { using type = T; };
template <bool, class T, class> struct conditional { using type = T; };
template <class T, class F> struct conditional<false, T, F> { using type = F; };
template <class T> struct is_floating_point : false_type {};
template <> struct is_floating_point<float> : true_type {};
template <> struct is_floating_point<double> : true_type {};

using ::atan2; using ::copysign; using ::cos; using ::cosh; using ::exp; using ::fabs;
using ::hypot; using ::isinf; using ::log; using ::pow; using ::sin; using ::sinh; using ::sqrt;

template <class T> struct alignas(2 * sizeof(T)) complex {
  T re, im;
  constexpr complex(T re = T(), T im = T()) : re(re), im(im) {}
  template <class U> explicit constexpr complex(const complex<U>& z) : re(z.re), im(z.im) {}
  constexpr T real() const { return re; }
  constexpr T imag() const { return im; }
};

template <class T> complex<T> operator-(complex<T> z) { return {-z.re, -z.im}; }
template <class T> complex<T> operator+(complex<T> a, complex<T> b) { return {a.re + b.re, a.im + b.im}; }
template <class T> complex<T> operator-(complex<T> a, complex<T> b) { return a + -b; }
template <class T> complex<T> operator*(complex<T> a, complex<T> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}
template <class T> complex<T> operator/(complex<T> a, complex<T> b) {
  if (fabs(b.re) >= fabs(b.im)) {
    T ratio = b.im / b.re, scale = b.re + b.im * ratio;
    return {(a.re + a.im * ratio) / scale, (a.im - a.re * ratio) / scale};
  }
  T ratio = b.re / b.im, scale = b.im + b.re * ratio;
  return {(a.re * ratio + a.im) / scale, (a.im * ratio - a.re) / scale};
}

#define WITH_SCALARS(op)                                                                       \
  template <class T> complex<T> operator op(complex<T> z, T x) { return z op complex<T>(x); } \
  template <class T> complex<T> operator op(T x, complex<T> z) { return complex<T>(x) op z; } \
  template <class T> complex<T>& operator op##=(complex<T>& a, complex<T> b) { return a = a op b; }
WITH_SCALARS(+)
WITH_SCALARS(-)
WITH_SCALARS(*)
WITH_SCALARS(/)

template <class T> bool operator==(complex<T> a, complex<T> b) { return a.re == b.re && a.im == b.im; }
template <class T> T abs(complex<T> z) { return hypot(z.re, z.im); }
template <class T> T arg(complex<T> z) { return atan2(z.im, z.re); }
template <class T> complex<T> conj(complex<T> z) { return {z.re, -z.im}; }
template <class T> complex<T> turn(complex<T> z) { return {-z.im, z.re}; }
template <class T> complex<T> polar(T radius, T angle) { return {radius * cos(angle), radius * sin(angle)}; }
template <class T> complex<T> exp(complex<T> z) { return z.im == 0 ? exp(z.re) : polar(exp(z.re), z.im); }
template <class T> complex<T> log(complex<T> z) { return {log(abs(z)), arg(z)}; }
template <class T> complex<T> pow(complex<T> z, complex<T> by) { return exp(by * log(z)); }
template <class T> complex<T> sqrt(complex<T> z) {
  if (isinf(z.im)) return {T(POSITIVE_INFINITY), z.im};
  T radius = abs(z);
  return {sqrt((radius + z.re) / 2), copysign(sqrt((radius - z.re) / 2), z.im)};
}
template <class T> complex<T> sinh(complex<T> z) { return {sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im)}; }
template <class T> complex<T> cosh(complex<T> z) { return {cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im)}; }
template <class T> complex<T> tanh(complex<T> z) { return sinh(z) / cosh(z); }
template <class T> complex<T> sin(complex<T> z) { return -turn(sinh(turn(z))); }
template <class T> complex<T> cos(complex<T> z) { return cosh(turn(z)); }
template <class T> complex<T> tan(complex<T> z) { return -turn(tanh(turn(z))); }
template <class T> complex<T> asinh(complex<T> z) { return log(z + sqrt(z * z + T(1))); }
template <class T> complex<T> acosh(complex<T> z) { return log(z + sqrt(z + T(1)) * sqrt(z - T(1))); }
template <class T> complex<T> atanh(complex<T> z) { return log((T(1) + z) / (T(1) - z)) / T(2); }
template <class T> complex<T> asin(complex<T> z) { return -turn(asinh(turn(z))); }
template <class T> complex<T> atan(complex<T> z) { return -turn(atanh(turn(z))); }
}  // namespace std

namespace tensors {
struct alignas(2) Half {
  _Float16 value;
  Half() = default;
  Half(float x) : value(x) {}
  operator float() const { return value; }
};

struct alignas(2) BFloat16 {
  unsigned short bits;
  BFloat16() = default;
  BFloat16(float x) {
    uint32_t whole = __float_as_uint(x);
    bits = x != x ? 0x7fc0 : (whole + 0x7fff + (whole >> 16 & 1)) >> 16;
  }
  operator float() const { return __uint_as_float(uint32_t(bits) << 16); }
};

#define EACH_TYPE(_)                                                                        \
  _(uint8_t, Byte) _(int8_t, Char) _(int16_t, Short) _(int, Int) _(int64_t, Long)            \
  _(Half, Half) _(float, Float) _(double, Double) _(std::complex<float>, ComplexFloat)       \
  _(std::complex<double>, ComplexDouble) _(bool, Bool) _(BFloat16, BFloat16)

enum class Type : int8_t {
#define NAME(type, name) name,
  EACH_TYPE(NAME)
};

template <class T> struct is_complex : std::false_type {};
template <class T> struct is_complex<std::complex<T>> : std::true_type {};

template <class To, class From> To convert(From x) {
  if constexpr (is_complex<From>::value && !is_complex<To>::value) return To(x.real());
  else return To(x);
}

template <class To> To load_as(Type type, const void* address) {
  switch (type) {
#define LOAD(type, name) case Type::name: return convert<To>(*static_cast<const type*>(address));
    EACH_TYPE(LOAD)
    default: UNSUPPORTED_TYPE
  }
  return To(0);
}

template <class From> void store_as(Type type, void* address, From x) {
  switch (type) {
#define STORE(type, name) case Type::name: *static_cast<type*>(address) = convert<type>(x); return;
    EACH_TYPE(STORE)
    default: UNSUPPORTED_TYPE
  }
}
}  // namespace tensors

template <class T, int size> struct Array {
  T items[size];
  T& operator[](int i) { return items[i]; }
  const T& operator[](int i) const { return items[i]; }
};

template <class T, int size> struct alignas(sizeof(T) * size) Vector : Array<T, size> {};

struct Divider {
  uint32_t divisor, multiplier, shift;
  uint32_t quotient(uint32_t n) const { return (__umulhi(n, multiplier) + n) >> shift; }
};

template <int count> struct Offsets {
  int dimensions;
  Divider sizes[max_dimensions];
  uint32_t strides[max_dimensions][count];

  Array<uint32_t, count> of(uint32_t index) const {
    Array<uint32_t, count> offsets = {};
#pragma unroll
    for (int d = 0; d < max_dimensions; d++) {
      if (d == dimensions) break;
      uint32_t rest = sizes[d].quotient(index), place = index - rest * sizes[d].divisor;
      for (int i = 0; i < count; i++) offsets[i] += place * strides[d][i];
      index = rest;
    }
    return offsets;
  }
};

template <class T, int size> T polynomial(T x, const T (&coefficients)[size]) {
  T sum = 0;
  for (T coefficient : coefficients) sum = sum * x + coefficient;
  return sum;
}
