/* Calls that hiprtc-rs has and AMD's libhiprtc lacks. They work with either hip/hiprtc.h.
 *
 * As with the log, no size counts a NUL, and none is written.
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef HIPRTC_RS_HIPRTC_EXT_H
#define HIPRTC_RS_HIPRTC_EXT_H

#include <hip/hiprtc.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum hiprtcExtServedBy {
  HIPRTC_EXT_SERVED_BY_CACHE = 1,
  HIPRTC_EXT_SERVED_BY_REMOTE_CACHE = 2,
  HIPRTC_EXT_SERVED_BY_SHARED = 3,             /* another thread's compile of the same request */
  HIPRTC_EXT_SERVED_BY_PREAMBLE = 4,           /* the program's opening lines were not parsed again */
  HIPRTC_EXT_SERVED_BY_PRECOMPILED_HEADER = 5, /* the built-in header was not parsed again */
  HIPRTC_EXT_SERVED_BY_PLAIN = 6,
  HIPRTC_EXT_SERVED_BY_IN_PROCESS = 7 /* no worker is installed */
} hiprtcExtServedBy;

typedef struct hiprtcExtReport {
  hiprtcExtServedBy served_by; /* with several targets, the slowest path that served one */
  double milliseconds;         /* how long the caller waited */
} hiprtcExtReport;

typedef struct hiprtcExtStats {
  size_t compiles;       /* and links, one for each target */
  size_t hits;           /* those that a cache served */
  double seconds_waited; /* compiles that overlap count once */
} hiprtcExtStats;

/* The processors that the installed ROCm can compile for, each followed by a newline.
 * `size` is that of the buffer. */
hiprtcResult hiprtcExtGetTargetsSize(size_t* size);
hiprtcResult hiprtcExtGetTargets(char* targets, size_t size);

/* The assembly text of a compiled program. The first call compiles once more to get it. */
hiprtcResult hiprtcExtGetAssemblySize(hiprtcProgram program, size_t* size);
hiprtcResult hiprtcExtGetAssembly(hiprtcProgram program, char* assembly);

/* Makes the program's running compile return HIPRTC_ERROR_COMPILATION. Later ones are unaffected. */
hiprtcResult hiprtcExtCancel(hiprtcProgram program);

/* Gives HIPRTC_ERROR_INVALID_PROGRAM if there has been no compile. */
hiprtcResult hiprtcExtGetReport(hiprtcProgram program, hiprtcExtReport* report);

/* Switches a running program over, as `hiprtc run` does: all that it loads from now on uses this
 * library. `set_variable` must put each pair into the environment, for child processes and for the
 * statistics. It fails if AMD's library is already loaded; `explain`, unless NULL, gets the reason. */
hiprtcResult hiprtcExtEnable(void (*set_variable)(const char* name, const char* value),
                             void (*explain)(const char* reason));

/* The counts since hiprtcExtEnable or `hiprtc run`, over all processes that it switched over.
 * Gives HIPRTC_ERROR_INVALID_INPUT if there was neither. */
hiprtcResult hiprtcExtGetStats(hiprtcExtStats* stats);

#ifdef __cplusplus
}
#endif

#endif
