#include "workspace/stand_in/sift.h"

#include "spec/key_shapes.h"
#include "workspace/stand_in/harmless.h"

/* Past these limits, of values within values and of URLs in one word, the rest is hidden. */
#define DEPTH_MAX 4
#define URLS_MAX 16
#define ESCAPES_MAX 15 /* before a quote, at that depth */
#define LOWER_CASE "abcdefghijklmnopqrstuvwxyz"
#define PASSWORD_MIN_BYTES 6
#define SPACES " \t\r\n"
#define WORD_SIGNS "-_.+/~"
#define SCHEMES "Bearer Basic Token"
/* The passwords that servers for development come with. */
#define STOCK_PASSWORDS "postgres password root admin guest secret dev test mysql redis example pass"
/* What comes before a colon in "npm:prettier@latest" and its like, which are no logins. */
#define PACKAGE_SOURCES "mailto npm jsr github gitlab docker pipx cargo gem go ubi aqua asdf pkg file link"
/* How far before a flag its program's name is looked for. */
#define COMMAND_MAX_BYTES 128
#define LOGIN_MAX_BYTES 256
/* The last words of names whose random values are public. */
#define DIGEST_NAMES "id uuid guid rev ref commit sha hash checksum digest integrity version image fingerprint"

bool sift_take_quoted(struct span *rest, struct span quote, bool has_escapes, struct span *inside)
{
    for (size_t i = 0; i < rest->len; i++) {
        if (rest->data[i] == quote.data[0] && span_equal(span_head(span_skip(*rest, i), quote.len), quote)) {
            *inside = span_head(*rest, i);
            *rest = span_skip(*rest, i + quote.len);
            return true;
        }
        i += has_escapes && rest->data[i] == '\\';
    }
    return false;
}

static bool ends_in_escape(const struct stand_in_draft *draft, const char *end)
{
    const char *start = end;

    while (start > draft->text.data && start[-1] == '\\')
        start--;
    return (end - start) % 2;
}

/* Hides a part of a string without splitting an escape. */
static void hide_part(struct stand_in_draft *draft, struct span name, struct span part)
{
    if (part.len && ends_in_escape(draft, part.data))
        part = span_make(part.data - 1, part.len + 1);
    part.len -= part.len && ends_in_escape(draft, part.data + part.len);
    draft_hide(draft, name, part);
}

static struct span without_last(struct span text, const char *set)
{
    while (text.len && ascii_in(text.data[text.len - 1], set))
        text.len--;
    return text;
}

static bool has_any(struct span text, const char *set)
{
    return span_until(text, set).len < text.len;
}

static bool has_letter_or_digit(struct span text)
{
    while (text.len && !ascii_is_alnum(text.data[0]) && !(text.data[0] & 0x80))
        text = span_skip(text, 1);
    return text.len;
}

/* Takes the "://" that follows a scheme. PHP writes it with escapes. */
static bool eat_slashes(struct span *rest)
{
    return span_eat(rest, "://") || span_eat(rest, ":\\/\\/");
}

static void sift_login(struct stand_in_draft *draft, struct span scheme, const struct guessed_url *url)
{
    bool is_stock =
        guess_is_this_machine(url->host) && (span_among(url->password, STOCK_PASSWORDS) ||
                                             (span_equal(url->user, url->password) && key_shapes_is_words(url->user)));
    bool is_named = url->password.len && !span_among(url->password, "x-oauth-basic x X api_token");

    /* Without a password, or with one that says so, the user's name is a token. Databases have plain names. */
    if (!harmless_value(SPAN(""), NAME_SURE, url->user) &&
        (!key_shapes_is_words(url->user) || (!url->has_password && span_starts(scheme, "redis")) ||
         (!is_named && span_contains(scheme, SPAN("http")) && !guess_is_this_machine(url->host))))
        hide_part(draft, url->host, url->user);
    if (is_named && !is_stock && !harmless_value(SPAN(""), NAME_SURE, url->password)) {
        hide_part(draft, url->host, url->password);
        if (!key_shapes_is_words(url->password))
            draft_seek_copies(draft, url->password);
    }
}

/* `all` follows the "://". Returns what follows the login. */
static struct span sift_authority(struct stand_in_draft *draft, struct span scheme, struct span all)
{
    struct guessed_url url = guess_split_url(all);

    sift_login(draft, scheme, &url);
    return span_after(all, url.has_password ? url.password : url.user.len ? url.user : span_head(all, 0));
}

/* `all` is the rest of the word after the "://". It may list more URLs. */
static void sift_url(struct stand_in_draft *draft, struct span scheme, struct span all, enum sift_level level)
{
    size_t count = 1;

    all = sift_authority(draft, scheme, all);
    for (bool is_query = false; all.len;) {
        struct span part = span_take_until(&all, is_query ? "&;#,'" : "/?;#,'"), value = without_last(part, "\\)>");

        if (span_ends(part, ":") && span_eat(&all, "//")) {
            sift_text(draft, part, SIFT_RANDOM);
            if (++count > URLS_MAX) {
                hide_part(draft, SPAN(""), all);
                return;
            }
            all = sift_authority(draft, part, all);
            continue;
        }
        if (is_query && span_has(value, '=')) {
            struct span name = span_next(&value, '=');
            bool is_named = harmless_name_kind(name) >= NAME_DOUBTFUL || span_is(name, "code");

            /* People leave "," and "#" in a password unescaped, and braces let it have a ";". */
            if (harmless_name_kind(name) == NAME_SURE && all.len &&
                (ascii_in(all.data[0], ",#") || (span_starts(value, "{") && !span_has(value, '}')))) {
                span_take_until(&all, span_starts(value, "{") ? "}" : "&;'");
                span_eat(&all, "}");
                value = without_last(span_up_to(value, all), "\\)>");
            }
            sift_name(draft, name);
            sift_value(draft, (struct sift_entry){ name, value, is_named });
        } else {
            sift_text(draft, value, is_query ? SIFT_RANDOM : MIN(level, SIFT_RANDOM));
        }
        is_query |= all.len && ascii_in(all.data[0], "?;#");
        all = span_skip(all, 1);
    }
}

/* For a name that has other meanings too, as "key" has. */
static bool could_be_credential(struct span value)
{
    return value.len >= PASSWORD_MIN_BYTES && !guess_is_path(value) &&
           (!key_shapes_is_words(value) || (span_is_word(value, "-_!@#$%&*=") && has_any(value, "0123456789")));
}

static bool is_variable(struct span name)
{
    struct span rest = name;

    return name.len && ascii_is_alpha(name.data[0]) &&
           span_eat_all(&rest, "ABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_").len == name.len && key_shapes_is_words(name);
}

/* Such as curl's -u and -su. */
static bool is_login_flag(struct span name)
{
    return span_among(name, "--user --proxy-user") ||
           (span_eat(&name, "-") && span_ends(name, "u") && name.len <= 4 && span_is_word(name, ""));
}

static bool names_registry(struct span name)
{
    static const char *const words[] = { "registry", "index-url", "index_url", "mirror", "repository" };

    for (size_t i = 0; i < COUNT(words); i++)
        if (span_contains_nocase(span_head(name, 256), words[i]))
            return true;
    return false;
}

/* `rest` follows the first "://" of one URL, or of several between commas. */
static bool leads_to_this_machine(struct span rest)
{
    for (size_t i = 0; i < URLS_MAX; i++) {
        struct span host = guess_split_url(span_has(rest, '@') ? rest : span_until(rest, ",")).host;

        if (!guess_is_this_machine(host))
            return false;
        if (!span_cut(&rest, SPAN("://"), NULL))
            return true;
    }
    return false;
}

/* A value that is not clearly harmless, in a place where credentials are kept. */
static void hide_value(struct stand_in_draft *draft, struct sift_entry entry, enum name_kind kind)
{
    struct span value = entry.value, first = span_word(value, "+-._"), rest = span_skip(value, first.len);

    if (entry.needs_quotes) {
        draft_replace(draft, entry.name, value, SPAN("\""), SPAN("\""));
    } else if (first.len && key_shapes_is_words(first) && !has_any(value, SPACES "\"") && eat_slashes(&rest)) {
        bool is_open = leads_to_this_machine(rest) || draft_has_brokered(draft, rest) ||
                       (kind < NAME_SURE && (!entry.is_strict || names_registry(entry.name)));

        if (is_open)
            sift_text(draft, value, SIFT_RANDOM);
        else if (!harmless_value(entry.name, kind, rest))
            draft_hide(draft, entry.name, rest);
    } else if (span_among_nocase(first, SCHEMES) && span_eat(&rest, " ")) {
        sift_value(draft, (struct sift_entry){ SPAN("token"), rest, true });
    } else if (kind < NAME_SURE && harmless_name_is_group(entry.name) && is_variable(first) && span_eat(&rest, "=") &&
               has_letter_or_digit(rest)) {
        sift_value(draft, (struct sift_entry){ first, rest, true });
    } else {
        draft_hide(draft, entry.name, value);
        if (kind == NAME_SURE && (!key_shapes_is_words(value) || has_any(value, "0123456789")))
            draft_seek_copies(draft, value);
    }
}

void sift_value(struct stand_in_draft *draft, struct sift_entry entry)
{
    struct span value = entry.value = span_trim(entry.value);
    enum name_kind kind = harmless_name_kind(entry.name);

    if (!value.len || draft->failure)
        return;
    if (draft->depth >= DEPTH_MAX || (!entry.needs_quotes && draft_is_placeholder(draft, value))) {
        hide_part(draft, entry.name, value);
        return;
    }
    if (harmless_value(entry.name, kind, value))
        return;
    draft->depth++;
    if (entry.is_strict || kind == NAME_SURE ||
        (kind == NAME_DOUBTFUL && !has_any(value, SPACES) && could_be_credential(value)) ||
        (is_login_flag(entry.name) && span_has(value, ':') &&
         (ascii_is_alpha(value.data[0]) || (ascii_is_digit(value.data[0]) && has_any(value, LOWER_CASE)))))
        hide_value(draft, entry, kind);
    else
        sift_text(draft, value, harmless_name_ends(entry.name, DIGEST_NAMES) ? SIFT_NAMED : SIFT_RANDOM);
    draft->depth--;
}

/* A quote as it is written, however often the text around it has been quoted for JSON, a shell or XML. */
static struct span take_quote(struct span *rest)
{
    struct span start = *rest;

    for (size_t i = 0; i < ESCAPES_MAX && span_eat(rest, "\\"); i++)
        continue;
    if (!span_eat(rest, "\"") && !span_eat(rest, "'") && !span_eat(rest, "&quot;") && !span_eat(rest, "&apos;"))
        *rest = start;
    return span_up_to(start, *rest);
}

/* Without quotes, the value ends at one of `stop`. */
static struct span take_pairs_value(struct span *rest, const char *stop)
{
    struct span quote = take_quote(rest), start = *rest, value;

    if (quote.len && sift_take_quoted(rest, quote, quote.len == 1, &value))
        return value;
    value = span_take_until(rest, quote.len ? "\r\n" : stop);
    if (span_among_nocase(value, SCHEMES) && span_eat(rest, " "))
        span_take_until(rest, SPACES);
    return without_last(span_up_to(start, *rest), ";,)'\"\\ \t");
}

/* Takes and judges the value of NAME=VALUE, "NAME": "VALUE" or --NAME VALUE, if there is cause. */
static bool sift_pair(struct stand_in_draft *draft, struct span name, struct span *text, enum sift_level level,
                      bool is_first)
{
    struct span rest = *text;
    bool is_quoted = take_quote(&rest).len, is_spaced = span_eat_all(&rest, " \t").len;
    bool is_equals = span_eat(&rest, "=>") || span_eat(&rest, "="), is_colon = !is_equals && span_eat(&rest, ":");
    bool is_flag = is_spaced && !is_quoted && !is_equals && !is_colon && span_starts(name, "-") && name.len > 1;

    /* In a command, "NAME= word" sets nothing. */
    if (is_colon || is_spaced || is_quoted || level == SIFT_COMMENT)
        is_spaced = span_eat_all(&rest, " \t").len;
    if ((!is_equals && !is_colon && !is_flag) || !rest.len ||
        (ascii_in(rest.data[0], is_flag ? "-|&<>" : "=") && !span_starts(rest, "&quot;")))
        return false;

    enum name_kind kind = harmless_name_kind(name);
    struct span peeked = span_head(rest, 256);
    take_quote(&peeked);

    struct span word = without_last(span_until(peeked, SPACES "\"'"), ";,)\\");
    bool is_entry = level == SIFT_COMMENT && is_first && draft->is_strict &&
                    (is_equals || (is_colon && word.len == span_trim(span_until(peeked, "\r\n\"'")).len &&
                                   (is_variable(name) || name.data[0] == ascii_lower(name.data[0]))));
    bool is_strict = is_entry || (is_equals && is_variable(name) && level > SIFT_NAMED);
    /* Such as npm's "token:refresh" and a pattern's "token:*". */
    bool is_label = is_colon && !is_spaced && !is_quoted && level < SIFT_COMMENT && !has_any(word, "0123456789") &&
                    key_shapes_is_words(word);

    if (is_label || span_starts(word, "$(") ||
        !(is_strict || kind == NAME_SURE || (kind == NAME_DOUBTFUL && could_be_credential(word)) ||
          (is_login_flag(name) && span_has(word, ':'))))
        return false;

    const char *stop = SPACES;
    if (level == SIFT_COMMENT && (is_entry || kind == NAME_SURE))
        stop = "\r\n";
    else if (is_colon && harmless_name_ends(name, "authorization cookie"))
        stop = "\r\n\"'"; /* a header, of any scheme */
    else if (is_equals && kind == NAME_SURE && name.data > draft->text.data && name.data[-1] == ';')
        stop = "\r\n\""; /* the rest of a connection string, whose password may have spaces and ";" */

    struct span value = take_pairs_value(&rest, stop);
    if (has_letter_or_digit(value))
        sift_value(draft, (struct sift_entry){ name, value, is_strict });
    *text = rest;
    return true;
}

/* Hides what `rest` has of the private key that it starts in, which may run on through several comments or strings. */
static void sift_private_key(struct stand_in_draft *draft, struct span *rest)
{
    struct span body = span_head(*rest, (size_t)(draft->key_end - rest->data));

    if (has_letter_or_digit(body))
        hide_part(draft, SPAN(""), span_trim(body));
    *rest = span_skip(*rest, body.len);
}

static bool take_private_key(struct stand_in_draft *draft, struct span *rest)
{
    struct span head = span_head(*rest, 64), label, body;

    if (!span_eat(&head, "-----BEGIN ") || !span_cut(&head, SPAN("-----"), &label) ||
        !span_contains(label, SPAN("PRIVATE")))
        return false;
    *rest = span_after(*rest, span_head(head, 0));

    /* The next armour of any kind ends it. Without one, this is a key that was cut short, or the mere mention of one.
     */
    struct span file = span_after(draft->text, span_head(head, 0));
    bool is_closed = span_cut(&file, SPAN("-----"), &body) && span_starts(file, "END ");
    draft->key_end = is_closed ? body.data + body.len : rest->data + rest->len;
    sift_private_key(draft, rest);
    return true;
}

/* Whether a random word is a digest, a commit or a folder. `before` is the text up to it. */
static bool is_public_word(struct span before, struct span word)
{
    struct span rest = word;

    span_eat_all(&rest, ".~");
    return span_eat_ending(&before, "sha256: sha512: .git# .git@") || span_starts(word, "sha512-") ||
           span_starts(word, "sha256-") ||
           (span_eat(&rest, "/") && span_has(rest, '/') && !has_any(word, "+") &&
            span_among(span_until(rest, "/"), "home Users nix tmp var usr opt mnt run srv .cache .local .vscode"));
}

static bool is_secret_word(struct span before, struct span word, enum sift_level level)
{
    if (level == SIFT_COMMENT && word.len >= 8 && has_any(word, "0123456789") && !key_shapes_is_words(word))
        return true;
    return level >= SIFT_RANDOM && harmless_looks_random(word) && !is_public_word(before, word);
}

/* In "the old password was hunter2", the last word is more than letters. */
static bool could_be_password(struct span word)
{
    return word.len >= PASSWORD_MIN_BYTES && has_any(word, "0123456789!#%^&*") && !has_any(word, "/") &&
           span_until(word, LOWER_CASE).len < word.len;
}

/* What servers demand of a password: both cases, and a digit. */
static bool is_like_password(struct span word)
{
    return word.len >= 8 && could_be_password(word) && has_any(word, "0123456789") &&
           has_any(word, "ABCDEFGHIJKLMNOPQRSTUVWXYZ");
}

/* The length of the flag that `word` starts with, if a program named in `before` takes a password by it; or 0. */
static size_t password_flag_len(struct span before, struct span word)
{
    static const struct {
        const char *program, *flag;
        bool is_glued; /* apart from the flag, the next word is something else */
    } flags[] = {
        { "mysql", "-p", true }, { "mariadb", "-p", true }, { "sshpass", "-p" }, { " login", "-p" }, { "mongo", "-p" },
        { "redis-cli", "-a" },   { "valkey-cli", "-a" },    { "sqlcmd", "-P" },  { "ldap", "-w" },
    };
    struct span command = span_skip(before, before.len - MIN(before.len, COMMAND_MAX_BYTES));

    for (size_t i = 0; i < COUNT(flags); i++)
        if (span_starts(word, flags[i].flag) && span_contains(command, span_of(flags[i].program)) &&
            !(flags[i].is_glued && (word.len == 2 || ascii_in(word.data[2], SPACES))))
            return strlen(flags[i].flag);
    return 0;
}

/* Takes and hides a password that a command has after `word` with no sign between. `rest` follows the word. */
static bool take_argument(struct stand_in_draft *draft, struct span before, struct span previous, struct span word,
                          struct span *rest)
{
    struct span all = span_make(word.data, word.len + rest->len);
    size_t flag_len = span_starts(word, "-") ? password_flag_len(before, all) : 0;
    struct span after = span_skip(all, flag_len ? flag_len : word.len);
    bool is_spaced = span_eat_all(&after, " \t").len;
    struct span peeked = after;

    if (!flag_len) {
        /* SQL's PASSWORD 'x' and IDENTIFIED BY 'x', and "config set token x". */
        bool is_sql =
            span_is_nocase(word, "password") || (span_is_nocase(word, "by") && span_is_nocase(previous, "identified"));
        bool is_set =
            (span_among(previous, "set setx") || span_is(word, "_authToken")) && harmless_name_kind(word) == NAME_SURE;

        if (!is_spaced || !(is_set || (is_sql && take_quote(&peeked).len)) || span_starts(after, "=") ||
            span_starts(after, "-"))
            return false;
    }
    sift_value(draft, (struct sift_entry){ SPAN("password"), take_pairs_value(&after, SPACES "\"'"), true });
    *rest = after;
    return true;
}

/* Takes and hides the password of a login with no scheme before it, as a proxy's, Go's for MySQL, or Oracle's. */
static bool take_bare_login(struct stand_in_draft *draft, struct span before, struct span word, struct span *rest)
{
    bool is_oracle = span_ends(before, ":thin:") && span_has(word, '/');
    struct span start =
        is_oracle ? span_skip(span_make(word.data, word.len + rest->len), span_until(word, "/").len) : *rest;

    if (!span_eat(&start, is_oracle ? "/" : ":") || span_among(word, PACKAGE_SOURCES))
        return false;

    struct span password = span_until(span_head(start, LOGIN_MAX_BYTES), SPACES "\"':,"),
                host = span_take_last(&password, '@');
    if (!password.len || !host.len || span_is(host, "sha256") || (!is_oracle && span_has(password, '/')))
        return false;
    sift_login(
        draft, SPAN(""),
        &(struct guessed_url){ .user = span_head(word, 0), .password = password, .has_password = true, .host = host });
    *rest = span_after(start, password);
    return true;
}

void sift_text(struct stand_in_draft *draft, struct span text, enum sift_level level)
{
    struct span rest = text, previous = SPAN(""), key;
    bool has_hint = false, is_private_note = level == SIFT_COMMENT && draft->is_strict;

    if (draft->key_end && rest.data < draft->key_end)
        sift_private_key(draft, &rest);
    while (rest.len && !draft->failure) {
        struct span word = span_word(rest, WORD_SIGNS), before = span_up_to(text, rest);

        if (!word.len) {
            if (rest.data[0] == '\n')
                previous = SPAN("");
            rest = span_skip(rest, rest.len > 1 && rest.data[0] == '\\' && ascii_in(rest.data[1], "nrt\\") ? 2 : 1);
            continue;
        }
        if (take_private_key(draft, &rest))
            continue;

        struct span whole = has_hint || is_private_note ? span_until(span_head(rest, 256), SPACES "\"'<") : word;
        bool follows_scheme = span_among(previous, "Bearer Basic") && could_be_credential(word);
        rest = span_skip(rest, word.len);
        if (follows_scheme || key_shapes_find_key(word, &key) || is_secret_word(before, word, level)) {
            word.len += span_eat_all(&rest, "=").len;
            hide_part(draft, SPAN(""), without_last(word, "."));
        } else if (eat_slashes(&rest)) {
            sift_url(draft, word, span_take_until(&rest, SPACES "\""), level);
        } else if (!take_argument(draft, before, previous, word, &rest) &&
                   !sift_pair(draft, word, &rest, level,
                              !has_letter_or_digit(previous) || span_is(previous, "export")) &&
                   !take_bare_login(draft, before, word, &rest)) {
            if (has_hint ? could_be_password(without_last(whole, ".,;:)!"))
                         : is_private_note && is_like_password(without_last(whole, ".,;:)!")))
                hide_part(draft, SPAN(""), without_last(whole, ".,;:)"));
            has_hint |= level == SIFT_COMMENT && harmless_name_kind(word) == NAME_SURE;
        }
        previous = word;
    }
}

void sift_name(struct stand_in_draft *draft, struct span name)
{
    const char *key_end = TAKE(draft->key_end);

    sift_text(draft, name, span_has(name, '/') || span_has(name, '.') ? SIFT_NAMED : SIFT_RANDOM);
    draft->key_end = key_end;
}

void sift_unparsed(struct stand_in_draft *draft, struct span text, bool is_strict, const char *comment)
{
    text = span_trim(text);
    if (!is_strict)
        sift_text(draft, text, SIFT_COMMENT);
    else if (!draft_is_placeholder(draft, text))
        draft_replace(draft, SPAN(""), text, span_of(comment), SPAN(""));
    else
        draft_hide(draft, SPAN(""), text);
}
