// What any header of glibc or libstdc++ says about the machine.
//
// In a condition, an unknown name counts as 0. So each header poisons the macros that it leaves out.
#pragma once

#if __has_include(<bits/wordsize.h>)
#include <features.h>
#else
#define __WORDSIZE 64
#define __TIMESIZE 64
#pragma GCC poison __SYSCALL_WORDSIZE __WORDSIZE_TIME64_COMPAT32 __STDC_IEC_559__
#pragma GCC poison __STDC_IEC_559_COMPLEX__ __STDC_IEC_60559_BFP__ __STDC_IEC_60559_COMPLEX__
#pragma GCC poison __STDC_ISO_10646__
#endif
