/** @file A command describes its operands and options in a table, which gives parsing and help. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include "common/units.h"

#define MAX_OPERANDS 3
#define SYNOPSIS_BYTES 64
#define NOT_GIVEN UINT64_MAX

/** One option. Exactly one of `flag`, `text` and `number` says where its value goes. */
struct option_rule {
    const char *name;
    const char *value; /**< The value's name in the help. */
    const char *help;
    bool *flag;
    const char **text;
    uint64_t *number;
    /** `value` lists words, as "pool|heap", and `number` gets the index of the one given. */
    bool is_choice;
    enum quantity quantity; /**< Otherwise `number` gets this, from `least` to `most`. */
    uint64_t least;
    uint64_t most;
};

/** What every command is given. Values of its own options go where its rules point. */
struct arguments {
    const char *operands[MAX_OPERANDS];
    uint64_t timeout_ns;
    const char *key_file; /**< NULL for the library's default. */
    /** Indexes among their options' words, or NOT_GIVEN. */
    uint64_t encryption;
    uint64_t log_level;
    uint64_t log_format;
    bool no_auth;
    bool json;
    bool help;
};

struct command {
    const char *name;
    const char *action; /**< The second word, as in "perf run", or NULL. */
    const char *operands[MAX_OPERANDS + 1];
    const char *summary;
    const struct option_rule *rules; /**< NULL, or a list that ends with an empty rule. */
    /** Returns false after recording a failure. */
    bool (*run)(const struct arguments *arguments);
};

/** Parses @p words, of which the first is the command's last word. Options may come anywhere. */
bool arguments_parse(struct arguments *arguments, const struct command *command, int count,
                     char **words);

/** Whether a FILE operand stands for standard input or output. */
bool is_standard_stream(const char *path);

/** Refuses --json if data goes to standard output as @p path. */
bool arguments_allow_output(const struct arguments *arguments, const char *path);

/** Writes the command's words and operands into @p synopsis, and returns that. */
const char *command_synopsis(const struct command *command, char synopsis[SYNOPSIS_BYTES]);

void command_print_help(const struct command *command);

#endif
