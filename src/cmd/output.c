/* Results on stdout, and failures on stderr. */
#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cmd/command.h"

/* In one write, since many processes may share the stream. */
__attribute__((format(printf, 2, 0))) static void complain(const char *kind, const char *format,
                                                           va_list arguments, const char *advice)
{
    char *text;
    if (vasprintf(&text, format, arguments) < 0)
        text = NULL;
    fprintf(stderr, "muster: %s: %s%s\n", kind, text ? text : "out of memory", advice);
    free(text);
}

int command_misuse(const command *self, const char *format, ...)
{
    char advice[BUFSIZ];
    snprintf(advice, sizeof advice, "; see `muster %s%s--help`", self ? self->name : "",
             self ? " " : "");
    va_list arguments;
    va_start(arguments, format);
    complain("usage", format, arguments, advice);
    va_end(arguments);
    return EXIT_USAGE;
}

int command_fail(muster_status status, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    complain(muster_status_name(status), format, arguments, "");
    va_end(arguments);
    return EXIT_FAILURE;
}

int command_cannot(const char *verb, const char *folder, const char *name, int cause)
{
    muster_status status = cause == ENOSPC || cause == EDQUOT || cause == ENOMEM
                               ? MUSTER_ERR_RESOURCE
                           : cause == EACCES || cause == EROFS ? MUSTER_ERR_DENIED
                                                               : MUSTER_ERR_IO;
    return command_fail(status, "cannot %s %s%s%s: %s", verb, folder, *name ? "/" : "", name,
                        strerror(cause));
}

int command_finish(muster_status status)
{
    if (status != MUSTER_OK)
        return command_fail(status, "%s", muster_error());
    if (fflush(stdout) != 0 || ferror(stdout))
        return command_fail(MUSTER_ERR_IO, "cannot write the result: %s", strerror(errno));
    return EXIT_SUCCESS;
}

int command_print(muster_status status, char *text)
{
    if (status == MUSTER_OK)
        puts(text);
    muster_free(text);
    return command_finish(status);
}
