// The functions are those of the built-in header.
#pragma once

// As in <math.h>.
#ifdef _GLIBCXX_INCLUDE_NEXT_C_HEADERS
#include <stdlib.h>
#else
#define __need_NULL
#include <stddef.h>
#include "__platform.h"

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647

#define __LITTLE_ENDIAN __ORDER_LITTLE_ENDIAN__
#define __BIG_ENDIAN __ORDER_BIG_ENDIAN__
#define __PDP_ENDIAN __ORDER_PDP_ENDIAN__
#define __BYTE_ORDER __BYTE_ORDER__
#define __FLOAT_WORD_ORDER __BYTE_ORDER
#define LITTLE_ENDIAN __LITTLE_ENDIAN
#define BIG_ENDIAN __BIG_ENDIAN
#define PDP_ENDIAN __PDP_ENDIAN
#define BYTE_ORDER __BYTE_ORDER

#pragma GCC poison MB_CUR_MAX alloca be16toh be32toh be64toh le16toh le32toh le64toh htobe16 htobe32
#pragma GCC poison htobe64 htole16 htole32 htole64 FD_CLR FD_ISSET FD_SET FD_SETSIZE FD_ZERO NFDBITS
#pragma GCC poison WCONTINUED WEXITED WEXITSTATUS WIFCONTINUED WIFEXITED WIFSIGNALED WIFSTOPPED
#pragma GCC poison WNOHANG WNOWAIT WSTOPPED WSTOPSIG WTERMSIG WUNTRACED
#endif
