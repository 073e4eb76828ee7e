/* The C interface. One binary runs on both libraries; with the argument "ours" it also checks
 * where ours differs on purpose, which docs/differences.md lists. */
#include "check.h"

#ifdef __HIP_PLATFORM_AMD__
_Static_assert(hipJitOptionOptimizationLevel == 7, "AMD's header is in use");
#endif

#define JIT(name) ((hiprtcJIT_option)HIPRTC_JIT_##name)
#define INPUT(name) ((hiprtcJITInputType)HIPRTC_JIT_INPUT_##name)

static const char* FILL = "template <class T> __global__ void fill(T* x) { *x = 1; }\n"
                          "typedef int my_int;\n__device__ int counter;\n__constant__ float table[4];\n";

static int is_named(hiprtcProgram program, const char* expression, const char* symbol) {
  const char* lowered = NULL;
  return hiprtcGetLoweredName(program, expression, &lowered) == HIPRTC_SUCCESS && !strcmp(lowered, symbol);
}

static void constants_are_amds(void) {
  int major = 0, minor = 1;
  OK(hiprtcVersion(&major, &minor));
  CHECK(major == 9 && minor == 0);
  CHECK(!strcmp(hiprtcGetErrorString(HIPRTC_SUCCESS), "HIPRTC_SUCCESS"));
  CHECK(!strcmp(hiprtcGetErrorString(HIPRTC_ERROR_COMPILATION), "HIPRTC_ERROR_COMPILATION"));
  CHECK(!strcmp(hiprtcGetErrorString(HIPRTC_ERROR_LINKING), "HIPRTC_ERROR_LINKING"));
  CHECK(HIPRTC_ERROR_INTERNAL_ERROR == 11 && HIPRTC_ERROR_LINKING == 100);
  CHECK(JIT(OPTIMIZATION_LEVEL) == 7 && JIT(FMA) == 24 && JIT(IR_TO_ISA_OPT_COUNT_EXT) == 10001);
  CHECK(INPUT(NVVM) == 5 && INPUT(LLVM_ARCHIVES_OF_BUNDLED_BITCODE) == 102);
}

static void a_program_compiles_with_headers_and_names(void) {
  const char *headers[] = {FILL, "#define UNUSED"}, *names[] = {"fill.h", "unused.h"};
  hiprtcProgram program;
  size_t size = 1;
  OK(hiprtcCreateProgram(&program, "#include \"fill.h\"", NULL, 2, headers, names));
  OK(hiprtcGetCodeSize(program, &size));
  CHECK(size == 0);
  OK(hiprtcAddNameExpression(program, "fill<my_int>"));
  OK(hiprtcAddNameExpression(program, "&counter"));
  OK(hiprtcAddNameExpression(program, "&table"));
  CHECK(!is_named(program, "fill<my_int>", "_Z4fillIiEvPT_"));
  OK(hiprtcCompileProgram(program, 1, TARGET));
  CHECK(CODE_HOLDS(program, "\177ELF") && CODE_HOLDS(program, "_Z4fillIiEvPT_.kd"));
  CHECK(is_named(program, "fill<my_int>", "_Z4fillIiEvPT_"));
  CHECK(is_named(program, "&counter", "counter") && is_named(program, "table", "table"));
  const char* lowered;
  CHECK(hiprtcGetLoweredName(program, "fill<char>", &lowered) == HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID);
  OK(hiprtcGetProgramLogSize(program, &size));
  CHECK(size == 0);
  CHECK(hiprtcGetBitcodeSize(program, &size) == HIPRTC_ERROR_INVALID_PROGRAM);
  OK(hiprtcDestroyProgram(&program));
}

static void the_log_has_no_nul(void) {
  hiprtcProgram program = create("__global__ void k() { missing(); }");
  CHECK(hiprtcCompileProgram(program, 1, TARGET) == HIPRTC_ERROR_COMPILATION);
  CHECK(LOG_HOLDS(program, "mine.cu:1:23: error: use of undeclared identifier 'missing'"));
  size_t size;
  OK(hiprtcGetProgramLogSize(program, &size));
  char* log = (char*)malloc(size);
  OK(hiprtcGetProgramLog(program, log));
  CHECK(!memchr(log, 0, size));
  free(log);
  OK(hiprtcDestroyProgram(&program));
}

static void older_spellings_of_options_work(void) {
  const char* options[] = {"", "-hip-pch", "--gpu-architecture=gfx1030", "-D VALUE=3"};
  hiprtcProgram program = create("static_assert(VALUE == 3, \"\"); __global__ void k() {}");
  OK(hiprtcCompileProgram(program, 4, options));
  CHECK(CODE_HOLDS(program, "gfx1030"));
  OK(hiprtcDestroyProgram(&program));
}

static char* bitcode_of(const char* source, size_t* size) {
  const char* options[] = {TARGET[0], "-fgpu-rdc"};
  hiprtcProgram program = create(source);
  OK(hiprtcCompileProgram(program, 2, options));
  OK(hiprtcGetBitcodeSize(program, size));
  char* bitcode = (char*)malloc(*size);
  OK(hiprtcGetBitcode(program, bitcode));
  CHECK(!memcmp(bitcode, "BC\xc0\xde", 4));
  OK(hiprtcDestroyProgram(&program));
  return bitcode;
}

static void bitcode_links(void) {
  size_t sizes[2], size;
  char* twice = bitcode_of("__device__ int twice(int x) { return 2 * x; }", &sizes[0]);
  char* user = bitcode_of("__device__ int twice(int); __global__ void run(int* x) { *x = twice(*x); }", &sizes[1]);
  hiprtcLinkState state;
  void* code;
  OK(hiprtcLinkCreate(0, NULL, NULL, &state));
  CHECK(hiprtcLinkAddData(state, INPUT(PTX), twice, sizes[0], "a", 0, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcLinkAddFile(state, INPUT(LLVM_BITCODE), "absent", 0, NULL, NULL) == HIPRTC_ERROR_PROGRAM_CREATION_FAILURE);
  OK(hiprtcLinkAddData(state, INPUT(LLVM_BITCODE), twice, sizes[0], "twice", 0, NULL, NULL));
  OK(hiprtcLinkAddData(state, INPUT(LLVM_BITCODE), user, sizes[1], "user", 0, NULL, NULL));
  free(twice), free(user);
  OK(hiprtcLinkComplete(state, &code, &size));
  CHECK(holds((char*)code, size, "_Z3runPi.kd"));
  OK(hiprtcLinkDestroy(state));
}

static void both_refuse_these_arguments(void) {
  hiprtcProgram program;
  CHECK(hiprtcCreateProgram(NULL, "", "", 0, NULL, NULL) == HIPRTC_ERROR_INVALID_PROGRAM);
  CHECK(hiprtcCreateProgram(&program, "int x;", "", -1, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcCreateProgram(&program, "int x;", "", 1, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcDestroyProgram(NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetCodeSize(NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT && hiprtcGetCode(NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetBitcodeSize(NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT && hiprtcGetBitcode(NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcVersion(NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcLinkCreate(0, NULL, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
}

static void null_pointers_are_errors(void) {
  const char *nothing[] = {NULL}, *something[] = {"x"}, *lowered;
  hiprtcProgram program;
  CHECK(hiprtcCreateProgram(&program, NULL, "", 0, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcCreateProgram(&program, "", "", 1, nothing, something) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcCreateProgram(&program, "", "", 1, something, nothing) == HIPRTC_ERROR_INVALID_INPUT);
  program = create(FILL);
  CHECK(hiprtcCompileProgram(program, 1, nothing) == HIPRTC_ERROR_INVALID_INPUT && LOG_HOLDS(program, "an option is NULL"));
  CHECK(hiprtcCompileProgram(program, 1, NULL) == HIPRTC_ERROR_INVALID_INPUT && LOG_HOLDS(program, "NULL"));
  CHECK(hiprtcCompileProgram(program, -1, TARGET) == HIPRTC_ERROR_INVALID_INPUT && LOG_HOLDS(program, "negative"));
  CHECK(hiprtcCompileProgram(program, 1 << 30, TARGET) == HIPRTC_ERROR_INVALID_INPUT && LOG_HOLDS(program, "limit"));
  CHECK(hiprtcAddNameExpression(program, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcAddNameExpression(program, " ") == HIPRTC_ERROR_INVALID_INPUT);
  OK(hiprtcCompileProgram(program, 1, TARGET));
  CHECK(hiprtcGetCodeSize(program, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetCode(program, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetProgramLogSize(program, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetProgramLog(program, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetLoweredName(program, NULL, &lowered) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetLoweredName(program, "counter", NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcGetErrorString((hiprtcResult)77) != NULL);
  OK(hiprtcDestroyProgram(&program));
}

static void stale_and_made_up_handles_are_errors(void) {
  hiprtcProgram stale = create(""), later;
  hiprtcLinkState state;
  size_t size;
  void* code;
  OK(hiprtcDestroyProgram(&stale));
  later = create("");
  OK(hiprtcLinkCreate(0, NULL, NULL, &state));
  hiprtcProgram handles[] = {stale, NULL, (hiprtcProgram)&size, (hiprtcProgram)1, (hiprtcProgram)state};
  for (int i = 0; i < 5; i++) {
    CHECK(hiprtcCompileProgram(handles[i], 1, TARGET) == HIPRTC_ERROR_INVALID_PROGRAM);
    CHECK(hiprtcGetCodeSize(handles[i], &size) == HIPRTC_ERROR_INVALID_PROGRAM);
    CHECK(hiprtcAddNameExpression(handles[i], "x") == HIPRTC_ERROR_INVALID_PROGRAM);
    CHECK(hiprtcDestroyProgram(&handles[i]) == HIPRTC_ERROR_INVALID_PROGRAM);
  }
  CHECK(hiprtcLinkDestroy((hiprtcLinkState)later) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcLinkComplete(state, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
  CHECK(hiprtcLinkComplete(state, &code, &size) == HIPRTC_ERROR_LINKING);
  OK(hiprtcLinkDestroy(state));
  CHECK(hiprtcLinkDestroy(state) == HIPRTC_ERROR_INVALID_INPUT);
  OK(hiprtcDestroyProgram(&later));
}

static void compiling_again_replaces_the_result(void) {
  const char *other[] = {"--offload-arch=gfx1100", "-DREADY"}, *relocatable[] = {TARGET[0], "-DREADY", "-fgpu-rdc"};
  const char* first_name;
  size_t size;
  hiprtcProgram program = create("#ifndef READY\n#error not ready\n#endif\ntemplate <int> __global__ void k() {}");
  OK(hiprtcAddNameExpression(program, "k<1>"));
  CHECK(hiprtcCompileProgram(program, 1, TARGET) == HIPRTC_ERROR_COMPILATION);
  OK(hiprtcCompileProgram(program, 2, other));
  CHECK(CODE_HOLDS(program, "gfx1100") && !LOG_HOLDS(program, "not ready"));
  OK(hiprtcGetLoweredName(program, "k<1>", &first_name));
  OK(hiprtcAddNameExpression(program, "k<2>"));
  OK(hiprtcCompileProgram(program, 3, relocatable));
  CHECK(!CODE_HOLDS(program, "ELF") && is_named(program, "k<2>", "_Z1kILi2EEvv"));
  CHECK(hiprtcCompileProgram(program, 1, TARGET) == HIPRTC_ERROR_COMPILATION);
  CHECK(hiprtcGetBitcodeSize(program, &size) == HIPRTC_ERROR_INVALID_PROGRAM && !is_named(program, "k<2>", "_Z1kILi2EEvv"));
  CHECK(!strcmp(first_name, "_Z1kILi1EEvv"));
  OK(hiprtcDestroyProgram(&program));
}

static void link_logs_stay_within_their_buffers(void) {
  for (size_t size = 0; size < 40; size += 13) {
    char log[64];
    memset(log, '!', sizeof log);
    hiprtcJIT_option options[] = {JIT(ERROR_LOG_BUFFER), JIT(ERROR_LOG_BUFFER_SIZE_BYTES)};
    void* values[] = {log, (void*)size};
    hiprtcLinkState state;
    OK(hiprtcLinkCreate(2, options, values, &state));
    CHECK(hiprtcLinkAddData(state, INPUT(LLVM_BITCODE), log, 9, NULL, 0, NULL, NULL) == HIPRTC_ERROR_INVALID_INPUT);
    CHECK(log[size] == '!' && (size == 0 || (strlen(log) == size - 1 && !memcmp(log, "error: ", 7))));
    OK(hiprtcLinkDestroy(state));
  }
}

int main(int count, char** arguments) {
  (void)ENDLESS;
  constants_are_amds();
  a_program_compiles_with_headers_and_names();
  the_log_has_no_nul();
  older_spellings_of_options_work();
  bitcode_links();
  both_refuse_these_arguments();
  if (count > 1 && !strcmp(arguments[1], "ours")) {
    null_pointers_are_errors();
    stale_and_made_up_handles_are_errors();
    compiling_again_replaces_the_result();
    link_logs_stay_within_their_buffers();
  }
  return 0;
}
