// The type that each mathematical function gives. Two libraries must give the same.
#include <cmath>
#include <cstdlib>

constexpr unsigned hash(const char* text) { return *text ? hash(text + 1) * 31 + *text : 0; }
template <class T> constexpr unsigned id() { return hash(__PRETTY_FUNCTION__); }
struct Real { __host__ __device__ operator float() const; };

// Clang picks among the device's functions in a kernel, and the host's in a global's initialiser.
#define ID(...) id<decltype(std::__VA_ARGS__)>(),
#define ONE(f) ID(f(1.f)) ID(f(1.)) ID(f(1)) ID(f(1ul)) ID(f(Real())) WIDE(f(1.L))
#define TWO(f) \
  ID(f(1.f, 1.f)) ID(f(1.f, 1.)) ID(f(1.f, 1)) ID(f(1, 1)) ID(f(Real(), 1.f)) WIDE(f(1.L, 1.f))
#define WITH(f, second) ID(f(1.f, second)) ID(f(1., second)) ID(f(1, second)) WIDE(f(1.L, second))
#define ALL \
  ONE(acos) ONE(acosh) ONE(asin) ONE(asinh) ONE(atan) ONE(atanh) ONE(cbrt) ONE(ceil) ONE(cos) \
  ONE(cosh) ONE(erf) ONE(erfc) ONE(exp) ONE(exp2) ONE(expm1) ONE(fabs) ONE(floor) ONE(lgamma) \
  ONE(log) ONE(log10) ONE(log1p) ONE(log2) ONE(logb) ONE(nearbyint) ONE(rint) ONE(round) ONE(sin) \
  ONE(sinh) ONE(sqrt) ONE(tan) ONE(tanh) ONE(tgamma) ONE(trunc) TWO(atan2) TWO(copysign) TWO(fdim) \
  TWO(fmax) TWO(fmin) TWO(fmod) TWO(hypot) TWO(nextafter) TWO(pow) TWO(remainder) WITH(ldexp, 1) \
  WITH(scalbn, 1) WITH(scalbln, 1l) WITH(frexp, (int*)0) ID(modf(1.f, (float*)0)) \
  ID(modf(1., (double*)0)) ID(remquo(1.f, 1.f, 0)) ID(remquo(1.f, 1, 0)) ID(fma(1.f, 1.f, 1.f)) \
  ID(fma(1.f, 1.f, 1)) ID(abs(1.f)) ID(abs(1.)) ID(abs('a')) ID(abs(1)) ID(abs(1l)) ID(abs(1ll)) \
  WIDE(abs(1.L))

template <unsigned... Ids> struct List { unsigned ids[sizeof...(Ids)] = {Ids...}; };

// The built-in header has nothing for `long double`.
#define WIDE(...)
__global__ void on_device(void* out) { *(List<ALL 0>*)out = {}; }
typedef List<ALL 0> Anywhere;
__device__ Anywhere anywhere;

#undef WIDE
#define WIDE ID
constexpr auto on_host = List<ALL 0>();
__device__ auto from_host = on_host;
constexpr bool is_float = __is_same(decltype(std::sqrt(1.f)), float);
static_assert(is_float, "");
