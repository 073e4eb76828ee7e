/* What the C tests share. */
#include <hip/hiprtc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition)                                                 \
  do {                                                                   \
    if (!(condition)) {                                                  \
      fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition); \
      exit(1);                                                           \
    }                                                                    \
  } while (0)
#define OK(call) CHECK((call) == HIPRTC_SUCCESS)

static const char* TARGET[] = {"--offload-arch=gfx90a"};

static inline hiprtcProgram create(const char* source) {
  hiprtcProgram program;
  OK(hiprtcCreateProgram(&program, source, "mine.cu", 0, NULL, NULL));
  return program;
}

static inline int holds(const char* bytes, size_t size, const char* text) {
  for (size_t length = strlen(text), at = 0; at + length <= size; at++) {
    if (!memcmp(bytes + at, text, length)) return 1;
  }
  return 0;
}

/* Whether a part of the program holds `text`. Its buffer has exactly the size that was given. */
static inline int part_holds(hiprtcProgram program, hiprtcResult (*get_size)(hiprtcProgram, size_t*),
                             hiprtcResult (*get)(hiprtcProgram, char*), const char* text) {
  size_t size;
  OK(get_size(program, &size));
  char* bytes = (char*)malloc(size + 1);
  bytes[size] = '!';
  OK(get(program, bytes));
  CHECK(bytes[size] == '!');
  int result = holds(bytes, size, text);
  free(bytes);
  return result;
}
#define LOG_HOLDS(program, text) part_holds(program, hiprtcGetProgramLogSize, hiprtcGetProgramLog, text)
#define CODE_HOLDS(program, text) part_holds(program, hiprtcGetCodeSize, hiprtcGetCode, text)

/* Compiles a kernel that has this number in its name, and checks that the code is that kernel's. */
static inline void compile_numbered(long number) {
  char name[64], source[200];
  sprintf(name, "kernel_%ld_end", number);
  sprintf(source, "extern \"C\" __global__ void %s(long* x) { *x = %ld; }", name, number);
  hiprtcProgram program = create(source);
  OK(hiprtcCompileProgram(program, 1, TARGET));
  CHECK(CODE_HOLDS(program, name));
  OK(hiprtcDestroyProgram(&program));
}

/* A program that keeps the compiler busy for hours, unless A is defined as nothing. */
static const char* const ENDLESS =
    "#ifndef A\n#define A(x) x x x x x x x x x x\n#endif\n"
    "constexpr long spin(long n) { long x = 0; while (x < 100000) x++; return x + n; }\n"
    "A(A(A(A(A(static_assert(spin(1), \"\");)))))\n";
