#include "credential/git_push/commands.h"

#include "credential/git_push/packet.h"

#define HEX_DIGITS "0123456789abcdefABCDEF"
#define SHA1_DIGITS 40
#define SHA256_DIGITS 64

static bool take_id(struct span *line, struct span *id)
{
    *id = span_eat_all(line, HEX_DIGITS);
    return id->len == SHA1_DIGITS || id->len == SHA256_DIGITS;
}

static bool parse_command(struct span line, struct push_command *out)
{
    if (!take_id(&line, &out->old_id) || !span_eat(&line, " ") || !take_id(&line, &out->new_id) ||
        !span_eat(&line, " ") || out->old_id.len != out->new_id.len)
        return false;

    struct span zeros = out->new_id;
    out->change = span_eat_all(&zeros, "0").len == out->new_id.len ? REF_DELETE : REF_WRITE;
    out->ref = line;
    return line.len;
}

bool push_command_next(struct span *rest, struct push_command *out)
{
    struct span line;

    return git_packet_take(rest, &line) == GIT_PACKET_DATA && parse_command(line, out);
}

/* GitLab's and Gerrit's. GitLab takes "mr" for "merge_request". */
static void read_option(struct push_commands *commands, struct span option)
{
    struct span key = span_trim(span_until(option, "="));

    commands->asks_to_merge |= span_contains_nocase(key, "auto_merge") || span_contains_nocase(key, "merge_when") ||
                               span_is_nocase(key, "submit");
}

static bool add_command(struct push_commands *commands, struct span line)
{
    struct push_command command;

    if (!parse_command(line, &command))
        return false;
    /* Gerrit also takes options in a name, as in refs/for/main%topic=a,submit. */
    if (!span_starts(command.ref, GIT_BRANCH_PREFIX))
        for (struct span rest = span_skip(command.ref, span_until(command.ref, "%").len); rest.len;)
            read_option(commands, span_next_of(&rest, "%,"));
    git_packet_add(&commands->list, SPAN(""), line);
    return true;
}

static void read_capabilities(struct push_commands *commands, struct span list)
{
    /* Servers split the list in different ways, and none may find options where this reader finds a pack. */
    commands->has_options = span_contains_nocase(list, "push-options");
    FOR_EACH_PART (name, list, ' ') {
        commands->wants_report |= span_among(name, "report-status report-status-v2");
        commands->wants_bands |= span_among(name, "side-band side-band-64k");
    }
}

static bool read_first_line(struct push_commands *commands, struct span line)
{
    struct span id;

    if (span_starts(line, "shallow ")) {
        span_next(&line, ' ');
        return take_id(&line, &id) && line.len == 0;
    }

    struct span command = span_next(&line, '\0');
    read_capabilities(commands, line);
    commands->section = span_is(command, "push-cert") ? PUSH_IN_CERTIFICATE_HEAD : PUSH_IN_COMMANDS;
    return commands->section == PUSH_IN_CERTIFICATE_HEAD || add_command(commands, command);
}

/* git joins a certificate's packets before it looks for lines, so each packet must be exactly one line. */
static bool read_certificate_line(struct push_commands *commands, struct span packet)
{
    struct span line = span_next(&packet, '\n');

    if (packet.len)
        return false;
    if (commands->section == PUSH_IN_CERTIFICATE_HEAD) {
        if (line.len == 0) {
            commands->section = PUSH_IN_CERTIFICATE_COMMANDS;
            return true;
        }
        struct span key = span_next(&line, ' ');
        if (span_is(key, "push-option"))
            read_option(commands, line);
        return span_among(key, "certificate pusher pushee nonce push-option");
    }
    if (span_is(line, "push-cert-end"))
        commands->section = PUSH_AFTER_CERTIFICATE;
    else if (span_starts(line, "-----BEGIN "))
        commands->section = PUSH_IN_SIGNATURE;
    else if (commands->section == PUSH_IN_CERTIFICATE_COMMANDS)
        return add_command(commands, line);
    /* To git the signature starts at the last such mark, so what looks like a command before that is one. */
    return span_eat_all(&line, HEX_DIGITS).len < SHA1_DIGITS;
}

static bool read_packet(struct push_commands *commands, struct span packet)
{
    struct span line = span_without_suffix(packet, "\n");

    if (commands->section == PUSH_IN_SHALLOWS)
        return read_first_line(commands, line);
    if (span_has(line, '\0'))
        return false;
    switch (commands->section) {
    case PUSH_IN_COMMANDS:
        return add_command(commands, line);
    case PUSH_IN_CERTIFICATE_HEAD:
    case PUSH_IN_CERTIFICATE_COMMANDS:
    case PUSH_IN_SIGNATURE:
        return line.len < packet.len && read_certificate_line(commands, packet);
    case PUSH_IN_OPTIONS:
        read_option(commands, line);
        return true;
    default:
        return false;
    }
}

static bool read_flush(struct push_commands *commands)
{
    switch (commands->section) {
    case PUSH_IN_SHALLOWS:
    case PUSH_IN_COMMANDS:
    case PUSH_AFTER_CERTIFICATE:
        commands->section = buf_len(&commands->list) == 0 ? PUSH_AFTER_NOTHING
                            : commands->has_options       ? PUSH_IN_OPTIONS
                                                          : PUSH_AT_PACK;
        return true;
    case PUSH_IN_OPTIONS:
        commands->section = PUSH_AT_PACK;
        return true;
    default:
        return false;
    }
}

enum push_reading push_commands_read(struct push_commands *commands, struct span *rest)
{
    while (commands->section != PUSH_AT_PACK) {
        struct span packet;

        if (commands->section == PUSH_AFTER_NOTHING && rest->len)
            return PUSH_MALFORMED;

        enum git_packet kind = git_packet_take(rest, &packet);
        if (kind == GIT_PACKET_PARTIAL)
            return PUSH_INCOMPLETE;
        if (kind == GIT_PACKET_MALFORMED ||
            !(kind == GIT_PACKET_END ? read_flush(commands) : read_packet(commands, packet)))
            return PUSH_MALFORMED;
        if (commands->list.failed)
            return PUSH_TOO_LARGE;
    }
    return PUSH_COMPLETE;
}
