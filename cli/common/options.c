#include "common/options.h"

#include "common/output.h"

#include <getopt.h>
#include <quiesce/system.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    MAX_RULES = 24,
    CODE_OPERAND = 1, /**< What getopt_long() returns for an operand. */
    CODE_FIRST_RULE = 256
};

struct parser {
    const struct command *command;
    struct arguments *arguments;
    struct option_rule rules[MAX_RULES];
    size_t rule_count;
    size_t operand_count;
    char synopsis[SYNOPSIS_BYTES];
};

static void add_rules(struct parser *parser, const struct option_rule *rule)
{
    for (; rule && rule->name && parser->rule_count < MAX_RULES; rule++) {
        parser->rules[parser->rule_count++] = *rule;
    }
}

static void parser_start(struct parser *parser, const struct command *command,
                         struct arguments *arguments)
{
    const struct option_rule shared[] = {
        {"timeout", "TIME", "wait this long for a peer to connect or answer (default 30s)",
         .number = &arguments->timeout_ns, .quantity = QUANTITY_TIME, .least = QS_MS,
         .most = QS_SECOND * 3600 * 24 * 365},
        {"key-file", "FILE", "the shared key (default $QUIESCE_KEY_FILE)",
         .text = &arguments->key_file},
        {"no-auth", NULL, "listen beyond this machine with no key", .flag = &arguments->no_auth},
        {"encryption", "on|required|off",
         "of lanes between hosts that have a key (default $QUIESCE_ENCRYPTION, or on)",
         .number = &arguments->encryption, .is_choice = true},
        {"log-level", "none|warning|info",
         "what to log (default info for 'serve', warning for 'recv', and else none)",
         .number = &arguments->log_level, .is_choice = true},
        {"log-format", "text|json", "of standard error (default text)",
         .number = &arguments->log_format, .is_choice = true},
        {"json", NULL, "print the result as one JSON object", .flag = &arguments->json},
        {"help", NULL, "print this text", .flag = &arguments->help},
        {0},
    };

    *parser = (struct parser){.command = command, .arguments = arguments};
    command_synopsis(command, parser->synopsis);
    add_rules(parser, command->rules);
    add_rules(parser, shared);
}

static bool take_choice(const struct option_rule *rule, const char *value)
{
    const char *choice = rule->value;

    for (uint64_t index = 0; *choice; index++) {
        size_t length = strcspn(choice, "|");
        if (length == strlen(value) && strncmp(choice, value, length) == 0) {
            *rule->number = index;
            return true;
        }
        choice += length + (choice[length] == '|');
    }
    return fail_usage("--%s cannot be '%s'; give one of %s", rule->name, value, rule->value);
}

static bool take_number(const struct option_rule *rule, const char *value)
{
    static const char *const examples[] = {
        [QUANTITY_COUNT] = "a whole number",
        [QUANTITY_SIZE] = "a size such as 4096, 64K or 1MiB,",
        [QUANTITY_TIME] = "a time such as 250ms or 5s,",
    };

    if (parse_quantity(rule->quantity, value, rule->number) && *rule->number >= rule->least &&
        *rule->number <= rule->most) {
        return true;
    }
    return fail_usage("--%s cannot be '%s'; give %s from %s to %s", rule->name, value,
                      examples[rule->quantity], format_quantity(rule->quantity, rule->least).text,
                      format_quantity(rule->quantity, rule->most).text);
}

static bool take_option(const struct option_rule *rule, const char *value)
{
    if (rule->flag) {
        *rule->flag = true;
        return true;
    }
    if (!value || !*value) {
        return fail_usage("--%s needs a value; give --%s %s", rule->name, rule->name, rule->value);
    }
    if (rule->text) {
        *rule->text = value;
        return true;
    }
    return rule->is_choice ? take_choice(rule, value) : take_number(rule, value);
}

static bool take_operand(struct parser *parser, const char *word)
{
    const char *name = parser->command->operands[parser->operand_count];

    if (!name) {
        return fail_usage("'%s' is one operand too many; use 'quiesce %s'", word, parser->synopsis);
    }
    if (!*word) {
        return fail_usage("%s is empty; use 'quiesce %s'", name, parser->synopsis);
    }
    parser->arguments->operands[parser->operand_count++] = word;
    return true;
}

/** Acts on what getopt_long() made of @p word. */
static bool take(struct parser *parser, int code, const char *word)
{
    switch (code) {
    case CODE_OPERAND:
        return take_operand(parser, word);
    case 'h':
        parser->arguments->help = true;
        return true;
    case ':':
        return take_option(&parser->rules[optopt - CODE_FIRST_RULE], NULL);
    case '?':
        return fail_usage("'%s' is not an option here; --help lists them", word);
    default:
        return take_option(&parser->rules[code - CODE_FIRST_RULE], optarg);
    }
}

static bool take_words(struct parser *parser, int count, char **words)
{
    struct option options[MAX_RULES + 1] = {0};

    for (size_t index = 0; index < parser->rule_count; index++) {
        const struct option_rule *rule = &parser->rules[index];
        options[index] = (struct option){rule->name, rule->flag ? no_argument : required_argument,
                                         NULL, CODE_FIRST_RULE + (int)index};
    }
    /* The leading dash keeps operands in place, whatever POSIXLY_CORRECT says. */
    for (;;) {
        const char *word = words[optind];
        int code = getopt_long(count, words, "-:h", options, NULL);
        if (code < 0) {
            break;
        }
        if (!take(parser, code, word)) {
            return false;
        }
    }
    for (; optind < count; optind++) { /* What follows "--". */
        if (!take_operand(parser, words[optind])) {
            return false;
        }
    }
    return true;
}

bool arguments_parse(struct arguments *arguments, const struct command *command, int count,
                     char **words)
{
    struct parser parser;

    *arguments = (struct arguments){
        .timeout_ns = 30 * QS_SECOND,
        .encryption = NOT_GIVEN,
        .log_level = NOT_GIVEN,
    };
    parser_start(&parser, command, arguments);
    if (!take_words(&parser, count, words)) {
        return false;
    }
    const char *missing = command->operands[parser.operand_count];
    if (missing && !arguments->help) {
        return fail_usage("%s is missing; use 'quiesce %s'", missing, parser.synopsis);
    }
    return true;
}

bool is_standard_stream(const char *path)
{
    return strcmp(path, "-") == 0;
}

bool arguments_allow_output(const struct arguments *arguments, const char *path)
{
    if (arguments->json && is_standard_stream(path)) {
        return fail_usage("--json and the data would both go to standard output; "
                          "name a file or leave out --json");
    }
    return true;
}

static void append_word(char synopsis[SYNOPSIS_BYTES], const char *word)
{
    size_t used = strlen(synopsis);

    (void)snprintf(synopsis + used, SYNOPSIS_BYTES - used, "%s%s", used ? " " : "", word);
}

const char *command_synopsis(const struct command *command, char synopsis[SYNOPSIS_BYTES])
{
    synopsis[0] = '\0';
    append_word(synopsis, command->name);
    if (command->action) {
        append_word(synopsis, command->action);
    }
    for (const char *const *operand = command->operands; *operand; operand++) {
        append_word(synopsis, *operand);
    }
    return synopsis;
}

void command_print_help(const struct command *command)
{
    struct arguments unused;
    struct parser parser;

    parser_start(&parser, command, &unused);
    printf("Usage: quiesce %s [OPTIONS]\n\n%s.\n\n", parser.synopsis, command->summary);
    for (size_t index = 0; index < parser.rule_count; index++) {
        const struct option_rule *rule = &parser.rules[index];
        printf("  --%s%s%s\n        %s\n", rule->name, rule->value ? " " : "",
               rule->value ? rule->value : "", rule->help);
    }
}
