#include "credential/login/file.h"

#include "base/encoding.h"
#include "base/json_scan.h"
#include "base/text.h"
#include "credential/guess.h"
#include "credential/login/expiry.h"
#include "spec/key_shapes.h"

#define KEY_MAX_BYTES 32
#define RANDOM_MIN_BYTES 20
/* Last words of the names of what is random and yet no credential, such as the account_id that Codex sends. */
#define IDENTIFIERS \
    "id ids uuid guid url uri endpoint email name account user org organization tenant project sub path scope scopes " \
    "audience issuer version type tier model"
/* The objects in which Claude Code and Codex keep their own logins, beside those for other services. */
#define MAIN_LOGINS "claudeAiOauth tokens"

/* Keys in lower case and without signs. Of two fields that could have a role, the one in the earlier row has it. */
static const struct {
    unsigned role;
    const char *keys;
} roles[] = {
    { TOKEN_ACCESS, "accesstoken" },
    { TOKEN_ACCESS, "access token" },
    { TOKEN_REFRESH, "refreshtoken" },
    { TOKEN_REFRESH, "refresh" },
    { TOKEN_ID, "idtoken" },
    { HOLDS_CLIENT_SECRET, "clientsecret" },
    { HOLDS_CLIENT_ID, "clientid" },
    { HOLDS_ENDPOINT, "tokenuri tokenurl tokenendpoint" },
    { HOLDS_SCOPE, "scope scopes" },
    { HOLDS_EXPIRY, "expiresat expireson expires expiry expirydate expiration expirationtime accesstokenexpiresat" },
    { HOLDS_LIFETIME, "expiresin" },
    { HOLDS_REFRESH_EXPIRY, "refreshtokenexpiresat refreshexpiresat" },
    { HOLDS_REFRESH_LIFETIME, "refreshtokenexpiresin refreshexpiresin" },
    { HOLDS_REFRESH_TIME, "lastrefresh issuedat obtainedat" },
};

/* An object or an array that the scanner is in. */
struct login_container {
    struct span key;
    uint64_t place, object_place;
    size_t count;
    bool is_array, is_for_mcp;
};

void login_file_free(struct login_file *file)
{
    free(TAKE(file->fields));
    file->field_count = 0;
}

static bool key_is_among(struct span key, const char *keys)
{
    char letters[KEY_MAX_BYTES];
    size_t len = 0;

    for (size_t i = 0; i < key.len && len < sizeof(letters); i++)
        if (!ascii_in(key.data[i], "_-"))
            letters[len++] = ascii_lower(key.data[i]);
    return len && span_among(span_make(letters, len), keys);
}

static uint64_t place_of_member(uint64_t around, struct span key)
{
    return span_hash(span_hash(around, SPAN("\"")), key);
}

static int scan(struct login_file *file, struct error *error)
{
    struct login_container open[JSON_SCAN_MAX_DEPTH + 1] = { { .key = SPAN(""), .is_array = true } };
    struct json_scanner scanner = { .rest = file->text };
    struct json_token token;
    int r;

    span_eat(&scanner.rest, BYTE_ORDER_MARK);
    while ((r = json_scan_next(&scanner, &token)) > 0) {
        struct login_container *around = &open[token.depth];

        if (token.type == JSON_TOKEN_END)
            continue;

        struct span key = around->is_array ? around->key : token.key;
        struct span step = around->is_array ? span_make(&around->count, sizeof(around->count)) : key;
        uint64_t place = token.depth ? place_of_member(around->place, step) : SPAN_HASH_START;
        bool is_for_mcp = around->is_for_mcp || span_contains_nocase(key, "mcp");
        bool is_array = token.type == JSON_TOKEN_ARRAY, is_string = token.type == JSON_TOKEN_STRING;
        struct login_field field = { key,         token.text,           is_string,  around->is_array, is_for_mcp,
                                     token.depth, around->object_place, HOLDS_PLAIN };

        around->count++;
        if (is_array || token.type == JSON_TOKEN_OBJECT)
            around[1] = (struct login_container){ key, place,    is_array ? around->object_place : place,
                                                  0,   is_array, is_for_mcp };
        else if (!PUSH(file->fields, file->field_count, field))
            return error_memory(error);
    }
    if (r == -E2BIG)
        return error_refuse(error, "it nests more than %d levels deep; name a tool's login file", JSON_SCAN_MAX_DEPTH);
    if (r < 0)
        return error_refuse(error, "line %zu is not JSON; name a tool's JSON login file, or log in again",
                            text_line_at(span_head(file->text, file->text.len - scanner.rest.len)));
    return 0;
}

static bool names_identifier(struct span key)
{
    struct span last = SPAN(""), before_last = last;

    for (struct span word; (word = guess_take_word(&key)).len; last = word)
        before_last = last;
    /* Whoever has a session's id has the session. */
    return span_among_nocase(last, IDENTIFIERS) &&
           !(span_is_nocase(before_last, "session") && span_is_nocase(last, "id"));
}

/* A UUID or a text in base64 may have no long run of letters and digits, and yet be a token. */
static bool looks_random(const struct login_field *field, struct span text)
{
    if (span_contains(text, SPAN("://")))
        return false;
    return key_shapes_like_value(text) ||
           (text.len >= RANDOM_MIN_BYTES && span_is_word(text, "-_.~+/=%:|") && !key_shapes_is_words(text) &&
            !guess_is_path(text) && !expiry_read(field, &(uint64_t){ 0 }));
}

static int judge_string(struct login_field *field)
{
    AUTO_BUF struct buf value = { 0 };

    json_unescape(&value, field->text);

    struct span text = buf_span(&value);
    if (guess_credential(field->key, text, GUESS_LIKELY, &(struct span){ 0 }))
        field->role = HOLDS_OTHER_SECRET;
    else if ((text.len && guess_name_kind(field->key) == NAME_SURE && !guess_is_path(text)) ||
             (looks_random(field, text) && !names_identifier(field->key)))
        field->role = HOLDS_MAYBE_SECRET;
    return buf_status(&value);
}

/* How surely a field is a token of the login; 0 if it is none. */
static unsigned rank(const struct login_field *field)
{
    struct span key = field->key;

    if (!field->is_string || !field->text.len || field->is_element || field->is_for_mcp)
        return 0;
    if (key_is_among(key, "accesstoken refreshtoken") ||
        (key_is_among(key, "access refresh") && field->text.len >= KEY_SHAPES_MIN_BYTES))
        return 3;
    if (field->role != HOLDS_OTHER_SECRET)
        return 0;
    return span_eat_ending(&key, "token") ? 2 : 1;
}

static bool is_main_login(const struct login_field *field)
{
    FOR_EACH_PART (key, SPAN(MAIN_LOGINS), ' ')
        if (field->place == place_of_member(SPAN_HASH_START, key))
            return true;
    return false;
}

static size_t merit(const struct login_field *field)
{
    size_t surety = rank(field), nearness = JSON_SCAN_MAX_DEPTH - field->depth;

    return surety ? (surety * JSON_SCAN_MAX_DEPTH + nearness) * 2 + is_main_login(field) : 0;
}

static int choose_login(struct login_file *file, struct login_field **out, struct error *error)
{
    struct login_field *best = NULL;
    size_t best_merit = 0;
    bool has_rival = false;

    FOR_EACH (struct login_field, field, file->fields, file->field_count) {
        size_t own = merit(field);

        if (own > best_merit) {
            best = field;
            best_merit = own;
            has_rival = false;
        } else if (best && own == best_merit) {
            has_rival |= rank(field) == 3 ? field->place != best->place : !span_equal(field->text, best->text);
        }
    }
    if (!best)
        return error_report(error, -ENOKEY, "it has no token; log in with the tool first");
    if (has_rival)
        return error_report(error, -ENOKEY,
                            "it has several logins, and nothing says which is for these targets; keep one in the "
                            "file, or use --secret");
    *out = best;
    return 0;
}

static bool can_have_role(const struct login_field *field, unsigned role)
{
    if (role >= HOLDS_EXPIRY)
        return !field->is_element;
    if (role >= TOKEN_COUNT)
        return field->is_string && field->text.len && (role == HOLDS_SCOPE || !field->is_element);
    return !field->is_element && (field->is_string || span_is(field->text, "null"));
}

/* A file may have several fields for scopes and times. For any other role the last counts, as it does in JSON. */
static void give_role(struct login_file *file, uint64_t place, unsigned role, const char *keys)
{
    bool may_repeat = role >= HOLDS_SCOPE;

    if (login_file_find(file, role))
        return;
    for (size_t i = file->field_count; i--;) {
        struct login_field *field = &file->fields[i];

        if (field->place != place || field->role < TOKEN_COUNT || !can_have_role(field, role) ||
            !key_is_among(field->key, keys))
            continue;
        /* A URL with a password in it stays hidden. */
        if (role < HOLDS_CLIENT_ID || field->role != HOLDS_OTHER_SECRET)
            field->role = role;
        if (!may_repeat)
            return;
    }
}

static void mark_copies(struct login_file *file, unsigned role)
{
    const struct login_field *token = login_file_find(file, role);

    if (!token || token->text.len < KEY_SHAPES_MIN_BYTES)
        return;
    FOR_EACH (struct login_field, field, file->fields, file->field_count) {
        if (field->role < TOKEN_COUNT || !span_contains(field->text, token->text))
            continue;
        field->role = field->text.len == token->text.len ? role : HOLDS_MAYBE_SECRET;
    }
}

int login_file_parse(struct span text, struct login_file *out, struct error *error)
{
    struct login_field *token;
    int r;

    out->text = text;
    if ((r = scan(out, error)) < 0)
        return r;
    FOR_EACH (struct login_field, field, out->fields, out->field_count)
        if (field->is_string && judge_string(field) < 0)
            return error_memory(error);
    if ((r = choose_login(out, &token, error)) < 0)
        return r;
    out->place = token->place;
    if (rank(token) < 3) {
        token->role = TOKEN_ACCESS;
        out->place = place_of_member(token->place, token->key);
    }
    for (size_t i = 0; i < COUNT(roles); i++) {
        give_role(out, token->place, roles[i].role, roles[i].keys);
        /* Codex has the time of the last refresh beside its object of tokens. */
        if (roles[i].role >= TOKEN_COUNT)
            give_role(out, SPAN_HASH_START, roles[i].role, roles[i].keys);
    }
    for (unsigned role = 0; role < TOKEN_COUNT; role++)
        mark_copies(out, role);
    return 0;
}

const struct login_field *login_file_find(const struct login_file *file, unsigned role)
{
    FOR_EACH (const struct login_field, field, file->fields, file->field_count)
        if (field->role == role)
            return field;
    return NULL;
}

void login_file_get(const struct login_file *file, unsigned role, struct buf *out)
{
    size_t count = 0;

    FOR_EACH (const struct login_field, field, file->fields, file->field_count) {
        if (field->role != role || !field->is_string || (count && role != HOLDS_SCOPE))
            continue;
        buf_add_string(out, count++ ? " " : "");
        json_unescape(out, field->text);
    }
}

void login_file_rewrite(const struct login_file *file, login_rewriter *rewrite, void *context, struct buf *out)
{
    struct span rest = file->text;

    FOR_EACH (const struct login_field, field, file->fields, file->field_count) {
        size_t quote = field->is_string, before = (size_t)(field->text.data - rest.data) - quote;

        buf_add(out, span_head(rest, before));
        rest = span_skip(rest, before);
        if (rewrite(context, field, out))
            rest = span_skip(rest, field->text.len + 2 * quote);
    }
    buf_add(out, rest);
}

struct login_renewal {
    const struct login_grant *grant;
    uint64_t wall_ms;
};

static bool renew_field(void *context, const struct login_field *field, struct buf *out)
{
    const struct login_renewal *renewal = context;
    const struct login_grant *grant = renewal->grant;
    bool is_of_refresh = field->role == HOLDS_REFRESH_EXPIRY || field->role == HOLDS_REFRESH_LIFETIME;
    uint64_t seconds = is_of_refresh ? grant->refresh_lifetime_seconds : grant->lifetime_seconds;

    switch (field->role) {
    case HOLDS_EXPIRY:
    case HOLDS_REFRESH_EXPIRY:
        return seconds && expiry_write(field, renewal->wall_ms + seconds * 1000, out);
    case HOLDS_LIFETIME:
    case HOLDS_REFRESH_LIFETIME:
        return seconds && expiry_write_number(field, seconds, out);
    case HOLDS_REFRESH_TIME:
        return expiry_write(field, renewal->wall_ms, out);
    default:
        if (field->role >= TOKEN_COUNT || !grant->tokens[field->role].len)
            return false;
        buf_add_char(out, '"');
        json_escape(out, grant->tokens[field->role]);
        buf_add_char(out, '"');
        return true;
    }
}

void login_file_renew(const struct login_file *file, const struct login_grant *grant, uint64_t wall_ms, struct buf *out)
{
    login_file_rewrite(file, renew_field, &(struct login_renewal){ grant, wall_ms }, out);
}
