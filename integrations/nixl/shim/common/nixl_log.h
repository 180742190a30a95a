/*
 * Takes the place of NIXL's header of this name, which needs Abseil. NIXL's wheels hold renamed
 * copies of Abseil's libraries, which a plugin cannot link to. These are the two macros that NIXL's
 * backend headers use, both in inline functions that this plugin never calls.
 */
#ifndef NIXL_SHIM_LOG_H
#define NIXL_SHIM_LOG_H

#include <cassert>
#include <iostream>

#define NIXL_ASSERT(condition) assert(condition)
#define NIXL_ERROR std::cerr

#endif
