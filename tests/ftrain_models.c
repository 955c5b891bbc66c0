/* Linked with ftrain's own main, this makes an ftrain that has the tests' models. */
#include "tests/models/table.h"
