/* hiprtc-rs: compiling HIP source at run time, with the ABI of AMD's libhiprtc.
 *
 * Every call may come from any thread. A NULL pointer or a stale handle gives an error.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

/* A HIP project gets ROCm's own header if there is one, as that shares types with HIP's others. */
#if defined __HIP_PLATFORM_AMD__ && defined __has_include_next
#pragma GCC system_header
#if __has_include_next(<hip/hiprtc.h>)
#include_next <hip/hiprtc.h>
#define HIPRTC_RS_HIPRTC_H
#endif
#endif

#ifndef HIPRTC_RS_HIPRTC_H
#define HIPRTC_RS_HIPRTC_H

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hiprtcResult {
  HIPRTC_SUCCESS = 0,
  HIPRTC_ERROR_OUT_OF_MEMORY = 1,
  HIPRTC_ERROR_PROGRAM_CREATION_FAILURE = 2,
  HIPRTC_ERROR_INVALID_INPUT = 3,
  HIPRTC_ERROR_INVALID_PROGRAM = 4,
  HIPRTC_ERROR_INVALID_OPTION = 5,
  HIPRTC_ERROR_COMPILATION = 6,
  HIPRTC_ERROR_BUILTIN_OPERATION_FAILURE = 7,
  HIPRTC_ERROR_NO_NAME_EXPRESSIONS_AFTER_COMPILATION = 8,
  HIPRTC_ERROR_NO_LOWERED_NAMES_BEFORE_COMPILATION = 9,
  HIPRTC_ERROR_NAME_EXPRESSION_NOT_VALID = 10,
  HIPRTC_ERROR_INTERNAL_ERROR = 11,
  HIPRTC_ERROR_LINKING = 100
} hiprtcResult;

/* A link's options. A number is passed as the value of its pointer. Those without a comment are
 * accepted and have no effect. */
typedef enum hiprtcJIT_option {
  HIPRTC_JIT_MAX_REGISTERS = 0,
  HIPRTC_JIT_THREADS_PER_BLOCK = 1,
  HIPRTC_JIT_WALL_TIME = 2,
  HIPRTC_JIT_INFO_LOG_BUFFER = 3,             /* char*: gets the warnings, and a NUL */
  HIPRTC_JIT_INFO_LOG_BUFFER_SIZE_BYTES = 4,  /* its size */
  HIPRTC_JIT_ERROR_LOG_BUFFER = 5,            /* char*: gets the errors, and a NUL */
  HIPRTC_JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6, /* its size */
  HIPRTC_JIT_OPTIMIZATION_LEVEL = 7,          /* 0 to 3; the default is 3 */
  HIPRTC_JIT_TARGET_FROM_HIPCONTEXT = 8,
  HIPRTC_JIT_TARGET = 9,
  HIPRTC_JIT_FALLBACK_STRATEGY = 10,
  HIPRTC_JIT_GENERATE_DEBUG_INFO = 11,
  HIPRTC_JIT_LOG_VERBOSE = 12,
  HIPRTC_JIT_GENERATE_LINE_INFO = 13,
  HIPRTC_JIT_CACHE_MODE = 14,
  HIPRTC_JIT_NEW_SM3X_OPT = 15,
  HIPRTC_JIT_FAST_COMPILE = 16,
  HIPRTC_JIT_GLOBAL_SYMBOL_NAMES = 17,
  HIPRTC_JIT_GLOBAL_SYMBOL_ADDRESS = 18,
  HIPRTC_JIT_GLOBAL_SYMBOL_COUNT = 19,
  HIPRTC_JIT_LTO = 20,
  HIPRTC_JIT_FTZ = 21,
  HIPRTC_JIT_PREC_DIV = 22,
  HIPRTC_JIT_PREC_SQRT = 23,
  HIPRTC_JIT_FMA = 24,
  HIPRTC_JIT_POSITION_INDEPENDENT_CODE = 25,
  HIPRTC_JIT_MIN_CTA_PER_SM = 26,
  HIPRTC_JIT_MAX_THREADS_PER_BLOCK = 27,
  HIPRTC_JIT_OVERRIDE_DIRECT_VALUES = 28,
  HIPRTC_JIT_NUM_OPTIONS = 29,
  HIPRTC_JIT_IR_TO_ISA_OPT_EXT = 10000,      /* const char**: options for code generation */
  HIPRTC_JIT_IR_TO_ISA_OPT_COUNT_EXT = 10001 /* their number */
} hiprtcJIT_option;

/* Only the three LLVM types can be linked. */
typedef enum hiprtcJITInputType {
  HIPRTC_JIT_INPUT_CUBIN = 0,
  HIPRTC_JIT_INPUT_PTX = 1,
  HIPRTC_JIT_INPUT_FATBINARY = 2,
  HIPRTC_JIT_INPUT_OBJECT = 3,
  HIPRTC_JIT_INPUT_LIBRARY = 4,
  HIPRTC_JIT_INPUT_NVVM = 5,
  HIPRTC_JIT_NUM_LEGACY_INPUT_TYPES = 6,
  HIPRTC_JIT_INPUT_LLVM_BITCODE = 100,
  HIPRTC_JIT_INPUT_LLVM_BUNDLED_BITCODE = 101,
  HIPRTC_JIT_INPUT_LLVM_ARCHIVES_OF_BUNDLED_BITCODE = 102,
  HIPRTC_JIT_INPUT_SPIRV = 103,
  HIPRTC_JIT_NUM_INPUT_TYPES = 10
} hiprtcJITInputType;

typedef struct _hiprtcProgram* hiprtcProgram;
typedef struct ihiprtcLinkState* hiprtcLinkState;

/* The name of a result. Never NULL. */
const char* hiprtcGetErrorString(hiprtcResult result);

/* Gives 9.0, as AMD's library does on every release. */
hiprtcResult hiprtcVersion(int* major, int* minor);

/* Copies the source and the headers. `name` may be NULL. */
hiprtcResult hiprtcCreateProgram(hiprtcProgram* program, const char* source, const char* name,
                                 int header_count, const char* const* headers,
                                 const char* const* header_names);

/* Also cancels a compile that another thread is running on it. */
hiprtcResult hiprtcDestroyProgram(hiprtcProgram* program);

/* Asks the next compile for the symbol of a kernel or variable, such as "fill<float>". */
hiprtcResult hiprtcAddNameExpression(hiprtcProgram program, const char* expression);

/* Replaces any earlier result. After a failure, the log names the cause. */
hiprtcResult hiprtcCompileProgram(hiprtcProgram program, int option_count,
                                  const char* const* options);

/* The symbol stays valid until the program is destroyed. */
hiprtcResult hiprtcGetLoweredName(hiprtcProgram program, const char* expression,
                                  const char** symbol);

/* The code object, or a bundle of them for several targets. */
hiprtcResult hiprtcGetCodeSize(hiprtcProgram program, size_t* size);
hiprtcResult hiprtcGetCode(hiprtcProgram program, char* code);

/* What a compile with -fgpu-rdc gives instead of code. */
hiprtcResult hiprtcGetBitcodeSize(hiprtcProgram program, size_t* size);
hiprtcResult hiprtcGetBitcode(hiprtcProgram program, char* bitcode);

/* The size counts no NUL, and none is written. */
hiprtcResult hiprtcGetProgramLogSize(hiprtcProgram program, size_t* size);
hiprtcResult hiprtcGetProgramLog(hiprtcProgram program, char* log);

/* Log buffers must last as long as the link state. */
hiprtcResult hiprtcLinkCreate(unsigned int option_count, hiprtcJIT_option* options, void** values,
                              hiprtcLinkState* state);

/* These two copy the input, and ignore their options. */
hiprtcResult hiprtcLinkAddFile(hiprtcLinkState state, hiprtcJITInputType type, const char* path,
                               unsigned int option_count, hiprtcJIT_option* options, void** values);
hiprtcResult hiprtcLinkAddData(hiprtcLinkState state, hiprtcJITInputType type, void* data,
                               size_t size, const char* name, unsigned int option_count,
                               hiprtcJIT_option* options, void** values);

/* The code stays valid until the link state is destroyed. */
hiprtcResult hiprtcLinkComplete(hiprtcLinkState state, void** code, size_t* size);

hiprtcResult hiprtcLinkDestroy(hiprtcLinkState state);

#ifdef __cplusplus
}
#endif

#endif
