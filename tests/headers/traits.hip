// Every trait of many types, as tables in the code object. Two libraries must give the same.
#include <type_traits>

struct Empty {};
struct Plain { int a; float b; };
struct Derived final : Plain { int method(char) const; };
struct Abstract { virtual void f() = 0; virtual ~Abstract(); };
struct MoveOnly { MoveOnly(MoveOnly&&) noexcept; MoveOnly& operator=(MoveOnly&&); };
struct Immortal { ~Immortal() = delete; };
struct Throwing { Throwing(); Throwing(const Throwing&); ~Throwing() noexcept(false); };
struct Number { Number(int); explicit Number(void*); operator double() const; };
struct Callable { short operator()(int) const; };
union Either { int a; char b[9]; };
enum Old { old };
enum class Small : unsigned char {};
enum class Wide : long long {};
typedef float Vector __attribute__((ext_vector_type(4)));

#define INTEGERS char, signed char, unsigned char, wchar_t, char16_t, char32_t, short, \
  const unsigned short, int, volatile unsigned, long, unsigned long, const volatile long long, Old, \
  const Small, Wide
#define OBJECTS INTEGERS, bool, float, const double, long double, _Float16, Vector, \
  decltype(nullptr), int*, const void* const, int[3], const char[2][5], Empty, Plain, Derived, \
  Abstract, MoveOnly, Immortal, Throwing, Number, Either, int Plain::*, int (Derived::*)(char) const, \
  void (*)(int), int&, const Plain&, MoveOnly&&, int (&)[2]
#define TYPES OBJECTS, void, const void, int[], void(int), void (&)(), int() const
#define FEW void, bool, int, const int, unsigned long, float, double&, Old, int*, void*, Plain, \
  Plain*, Derived*, const Derived&, Number, MoveOnly, MoveOnly&, int[3], Callable, long (*)(int), \
  int Plain::*

constexpr unsigned hash(const char* text) { return *text ? hash(text + 1) * 31 + *text : 0; }
template <class T> constexpr unsigned id() { return hash(__PRETTY_FUNCTION__); }
template <class Trait> constexpr unsigned result(typename std::add_pointer<typename Trait::type>::type*) {
  return id<typename Trait::type>();
}
template <class Trait> constexpr unsigned result(...) { return 0; }

template <class... T> struct Row { unsigned cells[sizeof...(T)]; };
#define ROW(name, cell, ...) \
  template <class... T> constexpr Row<T...> make_##name() { return {{unsigned(cell)...}}; } \
  constexpr auto made_##name = make_##name<__VA_ARGS__>(); \
  __device__ auto name = made_##name;
#define GRID(name, cell) \
  template <class T, class... U> constexpr Row<U...> line_##name() { return {{unsigned(cell)...}}; } \
  template <class... T> struct Grid_##name { Row<T...> rows[sizeof...(T)]; }; \
  template <class... T> constexpr Grid_##name<T...> make_##name() { return {{line_##name<T, T...>()...}}; } \
  constexpr auto made_##name = make_##name<FEW>(); \
  __device__ auto name = made_##name;

#if __cplusplus >= 201703L
#define VALUE(trait, ...) std::trait##_v<__VA_ARGS__> * 2 + std::trait<__VA_ARGS__>::value
#else
#define VALUE(trait, ...) std::trait<__VA_ARGS__>::value
#endif
#if __cplusplus >= 201402L
#define TYPE(trait) id<std::trait##_t<T>>()
#else
#define TYPE(trait) id<typename std::trait<T>::type>()
#endif
#define TEST(trait) ROW(trait, VALUE(trait, T), TYPES)
#define CHANGE(trait) ROW(trait, TYPE(trait), TYPES)
#define RELATION(trait) GRID(trait, VALUE(trait, T, U))

TEST(is_void) TEST(is_integral) TEST(is_floating_point) TEST(is_array) TEST(is_enum) TEST(is_union)
TEST(is_class) TEST(is_function) TEST(is_pointer) TEST(is_reference) TEST(is_lvalue_reference)
TEST(is_rvalue_reference) TEST(is_member_pointer) TEST(is_member_object_pointer)
TEST(is_member_function_pointer) TEST(is_null_pointer) TEST(is_arithmetic) TEST(is_fundamental)
TEST(is_compound) TEST(is_scalar) TEST(is_object) TEST(is_const) TEST(is_volatile) TEST(is_signed)
TEST(is_unsigned) TEST(is_trivial) TEST(is_trivially_copyable) TEST(is_standard_layout)
TEST(is_empty) TEST(is_polymorphic) TEST(is_abstract) TEST(has_virtual_destructor) TEST(rank)
TEST(extent)
#define OPERATIONS(is) \
  TEST(is##_default_constructible) TEST(is##_copy_constructible) TEST(is##_move_constructible) \
  TEST(is##_copy_assignable) TEST(is##_move_assignable) TEST(is##_destructible) \
  RELATION(is##_constructible) RELATION(is##_assignable)
OPERATIONS(is) OPERATIONS(is_trivially) OPERATIONS(is_nothrow)
RELATION(is_same) RELATION(is_base_of) RELATION(is_convertible)
CHANGE(remove_const) CHANGE(remove_volatile) CHANGE(remove_cv) CHANGE(remove_reference)
CHANGE(remove_pointer) CHANGE(remove_extent) CHANGE(remove_all_extents) CHANGE(add_const)
CHANGE(add_volatile) CHANGE(add_cv) CHANGE(add_pointer) CHANGE(add_lvalue_reference)
CHANGE(add_rvalue_reference) CHANGE(decay)
ROW(alignment_of, VALUE(alignment_of, T), OBJECTS)
ROW(make_signed, TYPE(make_signed), INTEGERS)
ROW(make_unsigned, TYPE(make_unsigned), INTEGERS)
ROW(underlying_type, result<std::underlying_type<T>>(0), TYPES)
GRID(common_type, (result<std::common_type<T, U>>(0)))
GRID(common_of_three, (result<std::common_type<T, short, U>>(0)))

#if __cplusplus >= 201703L
TEST(is_final) TEST(is_aggregate) TEST(has_unique_object_representations) RELATION(is_invocable)
GRID(invoke_result, (result<std::invoke_result<T, U>>(0)))
static_assert(std::conjunction_v<> && !std::disjunction_v<> && std::negation_v<std::false_type>);
static_assert(std::conjunction<std::true_type, std::integral_constant<int, 4>>::value == 4);
static_assert(std::disjunction_v<std::bool_constant<true>, void>, "it stops at the first true one");
static_assert(std::is_same_v<std::void_t<int, char>, void>);
#endif
#if __cplusplus >= 202002L
CHANGE(remove_cvref) CHANGE(type_identity) TEST(is_bounded_array) TEST(is_unbounded_array)
static_assert(std::is_constant_evaluated() && std::is_unsigned_v<char8_t>);
#endif

static_assert(std::is_same<std::result_of<decltype(&Derived::method)(Derived*, int)>::type, int>::value, "");
static_assert(std::is_same<std::result_of<Callable(char)>::type, short>::value, "");
static_assert(std::is_same<std::conditional<false, int, char>::type, char>::value, "");
static_assert(std::is_same<std::enable_if<true>::type, void>::value && !result<std::enable_if<false>>(0), "");
static_assert(std::extent<int[2][5], 1>::value == 5 && std::integral_constant<int, 3>() == 3, "");
static_assert(sizeof(std::aligned_storage<5, 16>::type) == 16, "");
