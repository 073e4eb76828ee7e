// The functions are those of the built-in header.
#pragma once
#define __need_NULL
#include <stddef.h>
#include "__platform.h"

#pragma GCC poison strdupa strndupa
