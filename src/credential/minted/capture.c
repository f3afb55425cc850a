#include "credential/minted/capture.h"

#include "base/clock.h"
#include "base/encoding.h"
#include "credential/minted/expiry.h"
#include "credential/minted/jwt.h"
#include "spec/key_shapes.h"
#include "spec/secret_value.h"

#define OAUTH_TOKENS "accesstoken refreshtoken idtoken"
#define OAUTH_DETAILS "tokentype expiresin"
/* The second is the API key that Claude Code can have made with its login. */
#define PLAIN_TOKENS "token rawkey"
#define REGISTRY_MEMBERS PLAIN_TOKENS " issuedat expiresat scope " OAUTH_TOKENS " " OAUTH_DETAILS
/* How long a registry's token lasts if the reply does not say. */
#define REGISTRY_TOKEN_SECONDS 60
/* GitHub mints one whenever a private repository is shown. No client needs it, so it is emptied and takes no room. */
#define CLONE_TOKEN "tempclonetoken"
#define ECR_USER "AWS:"
/* How far after the word "token" its value may start, in a text that cannot be read. */
#define VALUE_REACH_BYTES 64
/* What servers leave unescaped in a form. */
#define FORM_SIGNS "-._~%&=+/:,*!@$'()|;?[]"
#define LIMIT_MINTED_PER_REPLY 256

_Static_assert(LIMIT_MINTED_VALUE_BYTES / KIB == 16 && LIMIT_MINTED_PER_REPLY == 256, "describe() names these");

/* What a first pass over a text finds. */
struct reply_survey {
    enum field_syntax syntax;
    struct members_seen seen;
    bool is_malformed, is_from_aws;
    uint64_t expires, refresh_expires;
    struct buf key_id;
    size_t secret_count, session_count;
    bool has_lasting_secret;
};

static void survey_free(struct reply_survey *survey)
{
    buf_free(&survey->key_id);
}

static const char *describe(int r)
{
    switch (r) {
    case 0:
        return NULL;
    case -ENOSPC:
        return "it has a new token, and the table of those is full; reuse tokens, or wait for some to expire";
    case -EAGAIN:
        return "it has a new token, which cannot be locked in memory; raise the limit that 'ulimit -l' shows";
    case -EMSGSIZE:
        return "it has a token or a cookie that is past the limit of 16 KiB";
    case -E2BIG:
        return "it has more than 256 new tokens or cookies";
    default:
        return REASON_MINTED_NO_MEMORY;
    }
}

/* A secret's own value is left to the scrubber, which knows its placeholder. A placeholder is left as it is. */
static bool is_known(const struct spec *spec, struct span value)
{
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (secret_has_sought(secret, value))
            return true;
        FOR_EACH_SOUGHT (part, secret)
            if (span_is(value, part.placeholder))
                return true;
    }
    return minted_find(value);
}

/* Adds what the guest gets for `wanted.value`. */
static int add_stand_in(struct capture_job *job, struct minted wanted, struct buf *out)
{
    const struct minted *minted;
    int r;

    if (job->count >= LIMIT_MINTED_PER_REPLY)
        return -E2BIG;
    wanted.owners = job->owners;
    wanted.endpoint = job->endpoint;
    if ((r = minted_add(&wanted, &minted)) < 0)
        return r;
    buf_add(out, minted->placeholder);
    job->count++;
    return 0;
}

void members_seen_add(struct members_seen *seen, const struct field_name *name, bool is_text)
{
    if (!field_is(name, REGISTRY_MEMBERS)) {
        seen->has_other = true;
        seen->has_clone_token |= is_text && field_is(name, CLONE_TOKEN);
        return;
    }
    seen->has_oauth_token |= is_text && field_is(name, OAUTH_TOKENS);
    seen->has_token |= is_text && field_is(name, PLAIN_TOKENS);
    seen->has_oauth_detail |= field_is(name, OAUTH_DETAILS);
}

static bool takes_plain_token(const struct purpose *purpose, const struct members_seen *seen)
{
    return purpose->is_about_login && (!purpose->is_read || purpose->asks_registry || !seen->has_other);
}

bool capture_may_take(const struct purpose *purpose, const struct members_seen *seen)
{
    return seen->has_oauth_token || (seen->has_clone_token && purpose->names_repository) ||
           (seen->has_token && takes_plain_token(purpose, seen));
}

static bool is_aws_secret(const struct capture_job *job, const struct named_field *field)
{
    return field_is(&field->name, job->purpose->asks_aws ? "secretaccesskey secretkey" : "secretaccesskey");
}

static void take_survey(const struct capture_job *job, struct span text, struct reply_survey *survey)
{
    struct field_reader reader = fields_begin(text, survey->syntax);
    uint64_t now = clock_wall_ms() / 1000;
    struct named_field field;
    int r;

    survey->seen = job->seen;
    survey->is_from_aws = job->purpose->asks_aws || (survey->syntax == FIELDS_IN_XML && !job->purpose->is_read);
    while ((r = fields_next(&reader, &field)) == 1) {
        if (field.is_top)
            members_seen_add(&survey->seen, &field.name, field.is_text);
        if (field_is(&field.name, "expiresin"))
            survey->expires = MAX(survey->expires, expiry_after(field.value, now));
        else if (field_is(&field.name, "expiresat expiration expiretime"))
            survey->expires = MAX(survey->expires, expiry_at(field.value));
        else if (field_is(&field.name, "refreshexpiresin refreshtokenexpiresin"))
            survey->refresh_expires = expiry_after(field.value, now);
        if (!survey->is_from_aws || !field.is_text || !field.value.len)
            continue;
        if (field_is(&field.name, "accesskeyid") && !buf_len(&survey->key_id))
            field_unescape(&survey->key_id, field.value, survey->syntax);
        survey->secret_count += is_aws_secret(job, &field);
        survey->session_count += field_is(&field.name, "sessiontoken");
        survey->has_lasting_secret |= field_is(&field.name, "servicepassword servicecredentialsecret");
    }
    survey->is_malformed = r < 0;
    if (!survey->expires && job->purpose->asks_registry)
        survey->expires = now + REGISTRY_TOKEN_SECONDS;
}

static bool is_token(const struct capture_job *job, const struct reply_survey *survey, const struct named_field *field)
{
    const struct purpose *purpose = job->purpose;

    if (field_is(&field->name, PLAIN_TOKENS))
        return field->is_top && takes_plain_token(purpose, &survey->seen);
    if (!field_is(&field->name, OAUTH_TOKENS))
        return purpose->asks_aws && field_is(&field->name, "authorizationtoken webidentitytoken");
    if (!field->is_top)
        return purpose->asks_for_token || (purpose->is_about_login && !purpose->is_read);
    return !purpose->is_read || purpose->is_about_login || survey->seen.has_oauth_detail;
}

/* Sets all of `wanted` but its value and owner. False for a field that is no credential. */
static bool classify(const struct capture_job *job, const struct reply_survey *survey, const struct named_field *field,
                     struct minted *wanted)
{
    bool is_refresh = field_is(&field->name, "refreshtoken");

    *wanted = (struct minted){ MINTED_TOKEN, .label = SPAN(""),
                               .expires = is_refresh ? survey->refresh_expires : survey->expires };
    if (!field->is_text || !field->value.len)
        return false;
    if (survey->secret_count && (is_aws_secret(job, field) || field_is(&field->name, "sessiontoken"))) {
        wanted->kind = is_aws_secret(job, field) ? MINTED_AWS_SECRET : MINTED_AWS_SESSION;
        wanted->label = buf_span(&survey->key_id);
        return true;
    }
    /* Where nothing else speaks of a login, a short value is more likely data. */
    return is_token(job, survey, field) && (job->purpose->is_about_login || field->value.len >= KEY_SHAPES_MIN_BYTES);
}

/* ECR's token is a Basic login, which clients take apart, so the placeholder goes inside it. */
static int add_token(struct capture_job *job, struct minted wanted, struct buf *out)
{
    AUTO_BUF struct buf login = { 0 };
    AUTO_BUF struct buf shown = { 0 };

    wanted.expires = MAX(wanted.expires, jwt_expiry(wanted.value));
    if (!job->purpose->asks_aws || !base64_decode(&login, wanted.value) || !span_starts(buf_span(&login), ECR_USER))
        return login.failed ? -ENOMEM : add_stand_in(job, wanted, out);
    wanted.value = span_skip(buf_span(&login), strlen(ECR_USER));
    buf_add_string(&shown, ECR_USER);

    int r = add_stand_in(job, wanted, &shown);
    base64_encode(out, buf_span(&shown));
    return r < 0 ? r : buf_status(&shown);
}

/* No placeholder needs an escape in JSON or XML, nor one that a server would not have left out in a form. */
static const char *replace_tokens(struct capture_job *job, const struct reply_survey *survey, struct span text,
                                  struct buf *out)
{
    struct field_reader reader = fields_begin(text, survey->syntax);
    struct span rest = text;
    struct minted wanted;
    int r = 0;

    for (struct named_field field; r == 0 && fields_next(&reader, &field) == 1;) {
        AUTO_BUF struct buf value = { 0 };
        bool is_emptied = job->purpose->names_repository && field.is_text && field_is(&field.name, CLONE_TOKEN);

        if (!classify(job, survey, &field, &wanted) && !is_emptied)
            continue;
        field_unescape(&value, field.value, survey->syntax);
        wanted.value = buf_span(&value);
        if (wanted.kind == MINTED_TOKEN && is_known(job->spec, wanted.value))
            continue;

        size_t at = (size_t)(field.value.data - rest.data), end = buf_len(out) + at + field.value.len;
        buf_add(out, span_head(rest, at));
        rest = span_skip(rest, at + field.value.len);
        r = value.failed ? -ENOMEM : is_emptied ? 0 : add_token(job, wanted, out);
        job->count += is_emptied;
        job->has_refresh_token |= field_is(&field.name, "refreshtoken");
        if (!job->keeps_length || r < 0)
            continue;
        if (buf_len(out) > end)
            return "it has a token that is too short for a placeholder of the same length";
        /* What escapes took is made up with blanks after the quote. */
        buf_add(out, span_head(rest, 1));
        rest = span_skip(rest, 1);
        while (buf_len(out) <= end && !out->failed)
            buf_add_char(out, ' ');
    }
    buf_add(out, rest);
    return describe(r < 0 ? r : buf_status(out));
}

/* Whether something random follows the word "token", as in YAML, JSONP, HTML or a binary format. */
static bool seems_to_have_token(struct span text)
{
    for (; text.len; text = span_skip(text, 1)) {
        if (!span_is_nocase(span_head(text, strlen("token")), "token"))
            continue;
        for (size_t at = strlen("token"); at < MIN(text.len, VALUE_REACH_BYTES); at++) {
            struct span run = span_word(span_head(span_skip(text, at), VALUE_REACH_BYTES), "-_");

            if (run.len >= KEY_SHAPES_MIN_BYTES && !key_shapes_is_words(run) && !span_contains(run, SPAN(MINTED_MARK)))
                return true;
            at += run.len;
        }
    }
    return false;
}

static bool is_binary(struct span text)
{
    for (size_t i = 0; i < text.len; i++)
        if ((uint8_t)text.data[i] < ' ' && !ascii_in(text.data[i], "\t\r\n"))
            return true;
    return false;
}

/* For a text that is in none of the syntaxes. A guest can ask for a format of its choice. */
static bool other_format_may_hide_token(const struct purpose *purpose, struct span text)
{
    return purpose->asks_for_token ? is_binary(text) || seems_to_have_token(text)
                                   : !purpose->is_read && seems_to_have_token(text);
}

static bool may_hide_token(const struct capture_job *job, const struct reply_survey *survey, struct span text)
{
    const struct purpose *purpose = job->purpose;
    /* A log or a file of settings may start with a bracket too. */
    bool may_be_file = purpose->is_read && !purpose->ends_in_login && !job->keeps_length;

    if (survey->syntax == FIELDS_IN_JSON)
        return survey->is_malformed && (purpose->asks_for_token || (!may_be_file && seems_to_have_token(text)));
    return survey->syntax == FIELDS_IN_XML && purpose->asks_for_token &&
           (is_binary(text) || (!purpose->asks_aws && !job->count && seems_to_have_token(text)));
}

const char *capture_body(struct capture_job *job, struct span body, struct buf *out)
{
    AUTO(survey_free) struct reply_survey survey = { fields_guess_syntax(body) };
    struct span bare = span_trim(body);

    /* Source code may have "&access_token=", and so may what a guest has echoed, as a decoy. */
    span_eat(&bare, BYTE_ORDER_MARK);
    if (survey.syntax == FIELDS_IN_FORM && !span_is_word(bare, FORM_SIGNS)) {
        buf_add(out, body);
        return other_format_may_hide_token(job->purpose, body) ? REASON_UNREADABLE_TOKEN : describe(buf_status(out));
    }
    take_survey(job, body, &survey);
    if (survey.has_lasting_secret || (survey.secret_count && !survey.session_count))
        return REASON_LASTING_KEY;
    if (survey.secret_count > 1 || (survey.secret_count && !buf_len(&survey.key_id)))
        return "it has AWS keys that cannot be told apart";

    const char *reason = replace_tokens(job, &survey, body, out);
    return reason || !may_hide_token(job, &survey, buf_span(out)) ? reason : REASON_UNREADABLE_TOKEN;
}

static bool is_hidden_cookie(const struct http_field *field)
{
    struct span attributes = field->value;

    if (!span_is_nocase(field->name, "set-cookie"))
        return false;
    span_next(&attributes, ';');
    FOR_EACH_PART (attribute, attributes, ';')
        if (span_is_nocase(span_trim(span_until(attribute, "=")), "httponly"))
            return true;
    return false;
}

static const char *capture_cookie(struct capture_job *job, struct span text, const char *host, struct buf *out)
{
    struct span value = span_until(text, ";"), name = span_has(value, '=') ? span_next(&value, '=') : SPAN("");
    AUTO_BUF struct buf label = { 0 };

    value = span_unquote(span_trim(value));
    if (value.len == 0 || is_known(job->spec, value))
        return NULL;
    buf_printf(&label, "%.*s@%s", SPAN_ARG(name), host);
    buf_add(out, span_head(text, (size_t)(value.data - text.data)));

    int r = add_stand_in(job, (struct minted){ MINTED_COOKIE, .label = buf_span(&label), .value = value }, out);
    buf_add(out, span_skip(text, (size_t)(value.data - text.data) + value.len));
    return describe(r);
}

/* A token in the fragment is OAuth's. One alone in the query is more likely the key to a download on another host. */
static const char *capture_redirect(struct capture_job *job, struct span url, struct buf *out)
{
    struct span start = span_take_until(&url, "?#");
    const char *reason = NULL;

    buf_add(out, start);
    while (url.len && !reason) {
        struct purpose purpose = { .is_read = url.data[0] == '?' && !job->purpose->asks_for_token };
        struct capture_job part = { job->spec, job->owners, &purpose, job->endpoint };
        AUTO(survey_free) struct reply_survey survey = { FIELDS_IN_FORM };

        buf_add_char(out, url.data[0]);
        url = span_skip(url, 1);

        struct span text = span_take_until(&url, "?#");
        take_survey(&part, text, &survey);
        reason = replace_tokens(&part, &survey, text, out);
        job->count += part.count;
    }
    return reason;
}

const char *capture_head(struct capture_job *job, struct http_head *reply, const char *host)
{
    FOR_EACH (struct http_field, field, reply->fields, reply->field_count) {
        AUTO_BUF struct buf value = { 0 };
        size_t count = job->count;
        const char *reason = NULL;

        if (is_hidden_cookie(field))
            reason = capture_cookie(job, field->value, host, &value);
        else if (span_is_nocase(field->name, "location"))
            reason = capture_redirect(job, field->value, &value);
        if (reason)
            return reason;
        if (job->count > count)
            field->value = http_head_keep(reply, &value);
    }
    return NULL;
}

void capture_drop_cookies(struct http_head *head)
{
    size_t kept = 0;

    FOR_EACH (const struct http_field, field, head->fields, head->field_count)
        if (!is_hidden_cookie(field))
            head->fields[kept++] = *field;
    head->field_count = kept;
}
