/* The real COMGR, which it is linked to, but each HIP compile gets the option EXTRA as well. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <string.h>

int amd_comgr_action_info_set_option_list(uint64_t info, const char** options, size_t count) {
  const char* all[count + 1];
  int is_hip = 0;
  for (size_t i = 0; i < count; i++) is_hip |= !strcmp(all[i] = options[i], "hip");
  all[count] = EXTRA;
  int (*real)(uint64_t, const char**, size_t) = dlsym(RTLD_NEXT, __func__);
  return real(info, all, count + is_hip);
}
