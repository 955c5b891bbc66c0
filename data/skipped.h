/* Telling which of a set's files were left out or are doubted, in a few lines however many they are. */
#pragma once

#include "data/dataset.h"

/* Each of `lines` has a file's name within `source`, a colon and a space, and the reason. Files with one reason share a
 * line, unless `decoding` asks for them all. */
void report_skipped(const char *source, NameList lines, const Decoding *decoding);
/* The same for pictures that are used, though they may not be what was meant. */
void report_doubted(const char *source, NameList lines, const Decoding *decoding);
