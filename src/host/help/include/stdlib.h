#pragma once
#include <stddef.h>

// As in <math.h>.
#ifdef _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <stdlib.h>
#endif
