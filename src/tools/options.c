/* A subcommand's arguments and its --help, both from one list of options. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/duration.h"
#include "tools/command.h"

enum {
    HELP_COLUMN = 22
};

static bool is_named(const command_option *option)
{
    return option->kind != OPTION_OPERAND && option->kind != OPTION_REST;
}

/* Returns its width. */
static int print_option(const command_option *option)
{
    if (option->kind == OPTION_OPERAND)
        return printf("%s", option->name);
    if (option->kind == OPTION_REST)
        return printf("-- %s...", option->name);
    return printf("--%s%s%s", option->name, option->value ? " " : "",
                  option->value ? option->value : "");
}

static void print_help(const command *self, const command_option *options)
{
    printf("usage: muster %s", self->name);
    for (const command_option *option = options; option->name; option++) {
        printf(option->required ? " " : " [");
        print_option(option);
        printf("%s", option->required ? "" : "]");
    }
    printf("\n\n%s\n", self->details);
    for (const command_option *option = options; option->name; option++) {
        int width = printf("  ");
        width += print_option(option);
        printf("%*s  %s\n", width < HELP_COLUMN ? HELP_COLUMN - width : 0, "", option->help);
    }
}

/* ---- Values ---------------------------------------------------------------------------------- */

static bool parse_count(const char *text, uint32_t *count)
{
    char *end;
    text += strspn(text, " \t+"); /* as `wc -l` pads it */
    unsigned long long number = strtoull(text, &end, 10);
    *count = (uint32_t)number;
    return isdigit((unsigned char)*text) && number <= UINT32_MAX && !end[strspn(end, " \t\r\n")];
}

/* What the value should have been, or NULL. */
static const char *store(const command_option *option, const char *value)
{
    switch (option->kind) {
    case OPTION_FLAG:
        *(bool *)option->field = true;
        return value ? "no value" : NULL;
    case OPTION_COUNT:
        return parse_count(value, option->field) ? NULL : "a whole number from 0 to 4294967295";
    case OPTION_DURATION:
        return mst_duration_parse(value, option->field) ? NULL : MST_DURATION_EXAMPLES;
    case OPTION_TIMEOUT:
        return mst_duration_parse(value, option->field) && *(int64_t *)option->field
                   ? NULL
                   : MST_DURATION_EXAMPLES ", above 0, or forever";
    default:
        *(const char **)option->field = value;
        return NULL;
    }
}

/* ---- Arguments ------------------------------------------------------------------------------- */

typedef struct parser {
    const command *self;
    const command_option *options;
    char **next;
    uint32_t given; /* a bit for each option */
} parser;

static uint32_t bit_of(const parser *state, const command_option *option)
{
    return UINT32_C(1) << (option - state->options);
}

/* "--multiple_of" is "--multiple-of". */
static bool is_called(const command_option *option, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (option->name[i] != (text[i] == '_' ? '-' : text[i]))
            return false;
    return is_named(option) && !option->name[length];
}

static const command_option *find_named(const parser *state, const char *text, size_t length)
{
    for (const command_option *option = state->options; option->name; option++)
        if (is_called(option, text, length))
            return option;
    return NULL;
}

static void take_option(parser *state)
{
    const char *argument = *state->next++;
    if (strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0) {
        print_help(state->self, state->options);
        exit(command_finish(MUSTER_OK));
    }
    const char *name = argument + (argument[1] == '-' ? 2 : 1);
    size_t length = strcspn(name, "=");
    const command_option *option = find_named(state, name, length);
    if (!option)
        exit(command_misuse(state->self, "there is no option %.*s", (int)(name + length - argument),
                            argument));

    const char *value = name[length] ? name + length + 1 : NULL;
    if (!value && option->kind != OPTION_FLAG) {
        if (!*state->next || strncmp(*state->next, "--", 2) == 0)
            exit(command_misuse(state->self, "--%s needs a value", option->name));
        value = *state->next++;
    }
    const char *expected = store(option, value);
    if (expected)
        exit(command_misuse(state->self, "--%s is \"%s\": expected %s", option->name, value,
                            expected));
    state->given |= bit_of(state, option);
}

/* False if it has taken all the rest. */
static bool take_operand(parser *state)
{
    const command_option *option = state->options;
    while (option->name && (is_named(option) || state->given & bit_of(state, option)))
        option++;
    if (!option->name)
        exit(command_misuse(state->self, "\"%s\" is one argument too many", *state->next));
    state->given |= bit_of(state, option);
    if (option->kind == OPTION_REST)
        *(char ***)option->field = state->next;
    else
        store(option, *state->next++);
    return option->kind != OPTION_REST;
}

void command_parse(const command *self, char **arguments, const command_option *options)
{
    parser state = {.self = self, .options = options, .next = arguments};
    for (bool more = true, only_operands = false; more && *state.next;) {
        const char *argument = *state.next;
        if (only_operands || argument[0] != '-' || !argument[1]) {
            more = take_operand(&state);
        } else if (strcmp(argument, "--") == 0) {
            only_operands = true;
            state.next++;
        } else {
            take_option(&state);
        }
    }
    for (const command_option *option = options; option->name; option++)
        if (option->required && !(state.given & bit_of(&state, option)))
            exit(command_misuse(self, "%s%s is missing", is_named(option) ? "--" : "",
                                option->name));
}
