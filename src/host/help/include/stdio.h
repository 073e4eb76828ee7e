// The functions are those of the built-in header.
#pragma once
#define __need_NULL
#include <stddef.h>
#include "__platform.h"

#define EOF (-1)
#define BUFSIZ 8192

#pragma GCC poison stdin stdout stderr FILENAME_MAX FOPEN_MAX TMP_MAX L_ctermid L_cuserid L_tmpnam
#pragma GCC poison P_tmpdir SEEK_SET SEEK_CUR SEEK_END SEEK_DATA SEEK_HOLE _IOFBF _IOLBF _IONBF
#pragma GCC poison RENAME_EXCHANGE RENAME_NOREPLACE RENAME_WHITEOUT AT_RENAME_EXCHANGE
#pragma GCC poison AT_RENAME_NOREPLACE AT_RENAME_WHITEOUT
