#include "workspace/stand_in/harmless.h"

#include "base/macro.h"
#include "credential/random_blocks.h"
#include "policy/name.h"
#include "spec/key_shapes.h"

#define VALUE_MAX_BYTES 1024
#define SETTING_MAX_BYTES 64
#define NAME_SAMPLE_BYTES 256
#define SMALL_NUMBER_MAX_DIGITS 5
#define RANDOM_SAMPLE_BYTES 256

#define NO_VALUES "true false yes no on off null nil none undefined ~ 0 1 enabled disabled"
#define COMMON_VALUES \
    "development dev production prod staging test testing local debug info warn warning error trace verbose silent " \
    "auto always never default strict lax utf8 utf-8 utc json text http https *"
/* A template has one of these words, and no others but the fillers. */
#define TEMPLATE_WORDS \
    "change changeme changethis replace replaceme your todo tbd fixme placeholder example dummy insert here redacted"
#define TEMPLATE_FILLERS \
    "me this it with a an the to in own put enter goes please real actual api key token secret password value id " \
    "client access url name user username app production sk"
/* The last words of names whose values are harmless if they are words, and if they are numbers. */
#define SETTING_NAMES \
    "env environment stage mode level region zone locale lang language tz timezone format output driver dialect " \
    "adapter connection type version provider model encoding charset protocol scheme algorithm theme channel kind " \
    "accept editor shell platform arch target backend engine strategy method options opts flags dir path linker store"
#define AMOUNT_NAMES "port timeout ttl ms seconds size bytes limit max min count interval delay age retries expires"
#define GLUED_PASSWORDS \
    "adminpass dbpass keypass mailpass proxypass rootpass smtppass sshpass storepass userpass pwd pswd"
#define GROUP_NAMES \
    "env envs environment variables vars header headers auth auths authentication authorization oauth credentials " \
    "secrets tokens keys passwords cookies basic bearer apikeys"

static bool has_word(struct span name, const char *words)
{
    name = span_head(name, NAME_SAMPLE_BYTES);
    for (struct span word; (word = guess_take_word(&name)).len;)
        if (span_among_nocase(word, words))
            return true;
    return false;
}

static struct span tail_of(struct span name)
{
    return span_skip(name, name.len - MIN(name.len, NAME_SAMPLE_BYTES));
}

bool harmless_name_ends(struct span name, const char *words)
{
    struct span last = SPAN("");

    name = tail_of(name);
    for (struct span word; (word = guess_take_word(&name)).len;)
        last = word;
    return last.len && span_among_nocase(last, words);
}

/* Bundler keeps a login under its host's name, with "__" for each dot. A few settings have a dot too. */
static bool is_bundlers_host(struct span name)
{
    struct span first;

    return span_eat(&name, "BUNDLE_") && span_cut(&name, SPAN("__"), &first) &&
           !span_among(first, "BUILD LOCAL MIRROR PATH") && (!span_is(first, "GEM") || span_contains(name, SPAN("__")));
}

enum name_kind harmless_name_kind(struct span name)
{
    struct span rest = name;

    /* The shell's working folder is no password. */
    if (span_among(name, "PWD OLDPWD"))
        return NAME_PLAIN;
    if (span_eat_ending(&rest, "_auth authident extraheader " GLUED_PASSWORDS) ||
        harmless_name_ends(name, "authorization cookie pin otp psk psw") || is_bundlers_host(name))
        return NAME_SURE;

    /* Unlike "key", these words have no other meaning, whatever follows them, as in PASSWORD_RELEASE. */
    enum name_kind kind = guess_name_kind(tail_of(name));
    return kind == NAME_DOUBTFUL && has_word(name, "password passwd passphrase") ? NAME_SURE : kind;
}

bool harmless_name_is_group(struct span name)
{
    return harmless_name_ends(name, GROUP_NAMES) || span_contains(tail_of(name), SPAN(".env.")) ||
           span_starts(name, "env.") || harmless_name_kind(name) == NAME_SURE;
}

/* Many tokens are UUIDs, whose parts are too short to look random each by itself. */
static bool has_uuid(struct span word)
{
    static const char shape[] = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx";

    for (; word.len >= strlen(shape); word = span_skip(word, 1)) {
        size_t i = 0;

        while (shape[i] && ascii_in(word.data[i], shape[i] == '-' ? "-" : "0123456789abcdefABCDEF"))
            i++;
        if (!shape[i])
            return true;
    }
    return false;
}

bool harmless_looks_random(struct span word)
{
    uint32_t blocks[RANDOM_SAMPLE_BYTES];
    struct span rest = word;

    if (word.len < RANDOM_BLOCK_BYTES || span_eat_all(&rest, "0123456789-+._").len == word.len)
        return false;
    return key_shapes_like_value(word) || has_uuid(word) ||
           (!key_shapes_is_words(word) && random_blocks_choose(span_head(word, COUNT(blocks)), blocks));
}

static bool is_capitals(struct span name)
{
    for (size_t i = 0; i < name.len; i++)
        if (ascii_upper(name.data[i]) != name.data[i])
            return false;
    return name.len && !ascii_is_digit(name.data[0]);
}

/* Takes a leading $NAME, ${NAME}, ${env:NAME}, ${{ NAME }} or {{NAME}}. A default must be harmless itself. */
static bool take_reference(struct span *rest, struct span name, enum name_kind kind)
{
    struct span text = *rest, inside;
    const char *end = span_eat(&text, "${{") || span_eat(&text, "{{") ? "}}" : span_eat(&text, "${") ? "}" : NULL;

    if (!end) {
        inside = span_eat(&text, "$") ? span_word(text, "_") : SPAN("");
        if (!is_capitals(inside) || !key_shapes_is_words(inside))
            return false;
        *rest = span_skip(text, inside.len);
        return true;
    }
    if (!span_cut(&text, span_of(end), &inside))
        return false;

    struct span variable = span_word(inside, "_. "), more = span_skip(inside, variable.len);
    if (span_among(variable, "env localEnv containerEnv input config command") && span_eat(&more, ":"))
        more = span_skip(more, span_word(more, "_.-").len);
    span_eat(&more, ":");
    span_eat_all(&more, "-+=?");
    if (!variable.len || harmless_looks_random(span_head(inside, inside.len - more.len)) ||
        !harmless_value(name, kind, more))
        return false;
    *rest = text;
    return true;
}

/* References, and unless the name is a credential's, paths and ports that are built on them. */
static bool is_references(struct span name, enum name_kind kind, struct span value)
{
    bool has_any = false;

    while (value.len) {
        if (take_reference(&value, name, kind)) {
            has_any = true;
            continue;
        }

        struct span literal = span_head(value, 1 + span_until(span_skip(value, 1), "${").len), rest = literal;
        bool is_signs = span_eat_all(&rest, ":/@.-_ ").len == literal.len;
        bool is_path = span_has(literal, '/') && span_is_word(literal, "/._-:~") && key_shapes_is_words(literal);
        if (!is_signs && (kind == NAME_SURE || !is_path))
            return false;
        value = span_skip(value, literal.len);
    }
    return has_any;
}

static bool is_template(struct span value)
{
    struct span rest = span_skip(value, key_shapes_prefix(value).len);
    bool is_bracketed = span_starts(value, "<") && span_ends(value, ">"), has_mark = false, has_other = false;

    if (span_eat_all(&rest, "xX*.-_").len >= 3 && !rest.len)
        return true;
    if (value.len > SETTING_MAX_BYTES || !span_is_word(value, "-_ <>") ||
        span_until(value, "0123456789").len < value.len)
        return false;
    rest = value;
    for (struct span word; (word = guess_take_word(&rest)).len;) {
        has_mark |= span_among_nocase(word, TEMPLATE_WORDS);
        has_other |= !span_among_nocase(word, TEMPLATE_WORDS " " TEMPLATE_FILLERS);
    }
    /* These shapes may also name a service, as in "your-openai-key". */
    rest = value;
    if (is_bracketed || (span_eat(&rest, "your") && span_eat_ending(&rest, "here key token secret password id")))
        return key_shapes_is_words(value);
    return has_mark && !has_other;
}

/* A number, perhaps with a unit, or a version. */
static bool is_amount(struct span name, enum name_kind kind, struct span value)
{
    bool is_named = has_word(name, AMOUNT_NAMES);

    span_eat(&value, "-");

    struct span digits = span_eat_all(&value, "0123456789.");
    if (!digits.len || (value.len && !span_among_nocase(value, "ms s m h d w k kb mb gb g mi gi %")))
        return false;
    if (kind >= NAME_DOUBTFUL)
        return is_named && digits.len <= 2 * (size_t)SMALL_NUMBER_MAX_DIGITS;
    return digits.len <= (size_t)SMALL_NUMBER_MAX_DIGITS * (is_named ? 2 : 1);
}

/* Hosts, perhaps with ports and between commas. */
static bool is_this_machine(struct span list)
{
    struct span host, port;

    FOR_EACH_PART (value, list, ',')
        if (!guess_is_this_machine(value) && !span_is(value, "::") &&
            !(authority_split(value, &host, &port) && guess_is_this_machine(host) &&
              span_to_number(port, UINT16_MAX, &(uint64_t){ 0 })))
            return false;
    return true;
}

bool harmless_value(struct span name, enum name_kind kind, struct span value)
{
    if (value.len > VALUE_MAX_BYTES || span_contains(value, SPAN("://")))
        return false;
    if (!value.len || span_among_nocase(value, NO_VALUES) || is_references(name, kind, value) || is_template(value) ||
        is_amount(name, kind, value))
        return true;

    bool is_words = key_shapes_is_words(value) && !key_shapes_like_value(value);
    span_eat(&value, "file:");
    /* A password may start with a slash or have a dot, but seldom looks like more of a path than that. */
    if (is_words && guess_is_path(value) && span_is_word(value, "/._-~:@ ") &&
        (kind < NAME_SURE || span_has(span_skip(value, 1), '/')))
        return true;
    if (kind >= NAME_DOUBTFUL)
        return false;
    if (span_among_nocase(value, COMMON_VALUES) || is_this_machine(value))
        return true;
    if (!is_words || value.len > SETTING_MAX_BYTES)
        return false;
    /* Such as --max-old-space-size=4096. */
    if (span_starts(value, "--") && span_has(value, '=')) {
        name = span_next(&value, '=');
        return span_is_word(name, "-") && is_amount(name, harmless_name_kind(name), value);
    }
    if (harmless_name_ends(name, SETTING_NAMES) || span_starts(name, "LC_") || span_is(name, "DEBUG"))
        return span_is_word(value, span_is(name, "DEBUG") ? "-_:,*" : "/._-+,*");
    /* A host without a dot is a service beside this one, as in a Compose file. */
    return span_is_word(value, "_- ") &&
           (harmless_name_ends(name, "host") || (harmless_name_ends(name, "name") && has_word(name, "app project")));
}
