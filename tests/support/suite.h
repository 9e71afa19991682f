/* What every Check suite shares. A suite's file defines add_tests; main is here. */
#ifndef TESTS_SUITE_H
#define TESTS_SUITE_H

#include <check.h>
#include <string.h>

#include <muster.h>

void add_tests(TCase *tests);
int run_suite(void); /* for a program with a main of its own */

#define assert_status(got, want) ck_assert_str_eq(muster_status_name(got), muster_status_name(want))

#define assert_contains(text, part)                                                                \
    ck_assert_msg(strstr(text, part), "\"%s\" is not in \"%s\"", part, text)

/* For long loops: Check's own assertions write to a file even when they pass. */
#define assert_quietly(condition, ...)                                                             \
    do {                                                                                           \
        if (!(condition))                                                                          \
            ck_abort_msg(__VA_ARGS__);                                                             \
    } while (0)

#endif
