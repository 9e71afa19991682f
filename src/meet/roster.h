/* A membership that changes over time. What a group needs of it is in generation.h. */
#ifndef MST_ROSTER_H
#define MST_ROSTER_H

#include "meet/generation.h"

#endif
