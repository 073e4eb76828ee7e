// Kernels that call the library's functions. Two libraries must give the same machine code.
#include <cassert>
#include <cmath>
#include <initializer_list>
#include <utility>

template <class T> __device__ void maths(T* x, int* n) {
#define ONE(f) *x = std::f(x[1]), x += 2;
#define TWO(f) *x = std::f(x[1], x[2]), x += 3;
  ONE(abs) ONE(fabs) ONE(sqrt) ONE(exp) ONE(exp2) ONE(floor) ONE(ceil) ONE(round) ONE(rint)
  ONE(trunc) ONE(log) ONE(tanh) ONE(isnan) ONE(isinf) ONE(isfinite) ONE(isnormal) ONE(signbit)
  ONE(fpclassify) ONE(ilogb) TWO(fmin) TWO(fmax) TWO(copysign) TWO(isless) TWO(isunordered)
  x[0] = std::fma(x[1], x[2], x[3]) + std::ldexp(x[4], *n) + std::frexp(x[5], n);
}
__global__ void singles(float* x, int* n) {
  maths(x + 9, n);
  *x = std::sin(x[1]) + std::pow(x[2], x[3]) + std::pow(x[4], 3) + std::sqrt(*n) + std::fmax(x[5], 1);
}
__global__ void doubles(double* x, int* n) { maths(x, n); }

__global__ void asserts(int* x) { assert(*x > 0 && "positive"); }
inline void on_host(int x) { assert(x); }
#define NDEBUG
#include <assert.h>
__global__ void does_not_assert(int* x) { assert(++*x); }

__global__ void lists(int* x) {
  std::initializer_list<int> list{x[1], x[2], 7};
  for (int item : list) *x = *x * item + list.size();
}

struct Tracked {
  int* moves;
  constexpr Tracked(int* moves) : moves(moves) {}
  __host__ __device__ Tracked(const Tracked& other) : moves(other.moves) { *moves += 1; }
  __host__ __device__ Tracked(Tracked&& other) : moves(other.moves) { *moves += 100; }
};
template <class T> __device__ void take(T&& value) { Tracked taken(std::forward<T>(value)); }
__global__ void moves(int* x) {
  Tracked tracked(x);
  take(tracked), take(std::move(tracked)), take(Tracked(x + 1));
}

// libc++ mangles its name differently.
typedef std::pair<float, int> Pair;
extern "C" __global__ void pairs(Pair* p, int* x) {
  std::pair<double, long> wide = std::make_pair(p[0].first, x[1]);
  *x = wide.first + std::get<1>(wide) + std::get<0>(Pair(2, 3)) + Pair().second + (p[1] == p[2]);
}
constexpr Pair low{1, 9}, high{2, 0}, higher{2, 1}, unordered{NAN, 0};
static_assert(low < high && high <= high && higher > high && higher >= low && low != high, "");
static_assert(!(high < high) && !(higher <= high) && !(low >= high) && !(low > high), "");
__device__ bool with_nan[] = {unordered < higher, unordered <= high, low > unordered, low >= unordered};
static_assert(!std::is_copy_assignable<std::pair<const int, int>>::value && std::is_copy_assignable<Pair>::value, "");
static_assert(std::is_trivially_copy_constructible<Pair>::value && !std::is_trivially_copyable<Pair>::value, "");
static_assert(std::tuple_size<const Pair>::value == 2 && sizeof(Pair) == 8, "");
static_assert(std::is_same<std::tuple_element<1, const Pair>::type, const int>::value, "");
static_assert(std::is_same<decltype(std::declval<int>()), int&&>::value, "");

#if __cplusplus >= 201402L
template <size_t... I> __device__ void spread(int* x, std::index_sequence<I...> all) {
  for (size_t i : {I...}) x[i] = i + all.size();
}
__global__ void sequences(int* x) { spread(x, std::make_index_sequence<5>()); }
static_assert(std::is_same<std::index_sequence_for<int, char>, std::integer_sequence<size_t, 0, 1>>::value, "");
#endif

#if __cplusplus >= 201703L
static_assert(std::is_same_v<decltype(std::pair(1.f, 2)), Pair>);
extern "C" __global__ void bindings(Pair* p, float* x) {
  const auto [a, b] = std::make_pair(std::as_const(*x), p->second);
  struct { int one, two; } const plain{1, 2};
  const auto [c, d] = plain;
  *x = a * b + c - d;
}
#endif

// Before C++20, libstdc++ has these only on the host.
#if __cplusplus >= 202002L
__global__ void swaps(int* x, Pair* p) {
  std::swap(x[0], x[1]);
  x[2] = std::exchange(x[3], 4);
  p[0] = p[1];
  std::swap(p[2], p[3]);
}
#endif
