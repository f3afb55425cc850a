#include "credential/minted/purpose.h"

#include "base/encoding.h"
#include "credential/minted/fields.h"

#define LOGIN_WORDS "token accesstoken auth oauth oauth2 login refresh revoke introspect"
#define LOGIN_WORD_MIN_BYTES 4
#define TOKEN_ENDPOINTS "token access_token access_tokens accesstoken"
/* Google's, which follow a colon, or stand alone in gRPC. */
#define TOKEN_METHODS "generateAccessToken generateIdToken"
/* What a server may answer in, instead of JSON, if the guest asks for it. */
#define OTHER_FORMATS "xml javascript yaml msgpack cbor"

#define AWS_SERVICES "sts iam ecr ecr-public cognito-identity eks-auth"
#define AWS_OPERATIONS "GetAuthorizationToken GetCredentialsForIdentity"
/* The last segment for SSO, EKS, CodeArtifact and S3's access grants. */
#define AWS_ENDPOINTS "credentials assume-role-for-pod-identity authorization-token dataaccess"
#define LASTING_KEY_ACTIONS "CreateAccessKey CreateServiceSpecificCredential ResetServiceSpecificCredential"

/* Some servers pass over a suffix, or blanks. */
static bool is_token_endpoint(struct span segment)
{
    return span_among_nocase(span_word(segment, "-_"), TOKEN_ENDPOINTS) ||
           span_among_nocase(span_take_last(&segment, ':'), TOKEN_METHODS);
}

static bool has_login_word(struct span segment)
{
    if (is_token_endpoint(segment))
        return true;
    while (segment.len) {
        struct span word = span_next_of(&segment, "-_.:?# ");

        if (word.len >= LOGIN_WORD_MIN_BYTES && span_among_nocase(word, LOGIN_WORDS))
            return true;
    }
    return false;
}

static bool is_version(struct span segment)
{
    return span_eat(&segment, "v") && span_eat_all(&segment, "0123456789.").len && !segment.len;
}

/* Behind a proxy that decodes, such a path may end before its last segment. */
static bool is_unclear(const struct url_path *path)
{
    return path->ambiguous || span_until(buf_span(&path->loose), "?#").len < buf_len(&path->loose);
}

/* The server holds a signature to the service in its scope, so a guest cannot disguise that. It could add decoys. */
static void read_scopes(struct purpose *purpose, struct span text)
{
    for (struct span before; span_cut(&text, SPAN("/aws4_request"), &before);) {
        struct span service = span_take_last(&before, '/');

        purpose->is_signed_for_aws = true;
        purpose->asks_aws |=
            span_among(service, AWS_SERVICES) || (span_is(service, "codeartifact") && !purpose->is_get);
    }
}

struct parameters {
    bool has_grant, has_service, has_registry_scope, has_session;
};

static struct parameters read_parameters(struct purpose *purpose, struct span text, enum field_syntax syntax)
{
    struct field_reader reader = fields_begin(text, syntax);
    struct parameters found = { 0 };

    for (struct named_field field; fields_next(&reader, &field) == 1;) {
        AUTO_BUF struct buf value = { 0 };

        if (!field.is_top || !field_is(&field.name, "granttype service account session scope action xamzcredential"))
            continue;
        field_unescape(&value, field.value, syntax);
        found.has_grant |= field_is(&field.name, "granttype") || value.failed;
        found.has_service |= field_is(&field.name, "service account");
        found.has_session |= field_is(&field.name, "session");
        if (field_is(&field.name, "scope"))
            found.has_registry_scope |= span_among(span_until(buf_span(&value), ":("), "repository registry") &&
                                        span_has(buf_span(&value), ':');
        if (field_is(&field.name, "action")) {
            purpose->asks_aws |= span_starts(buf_span(&value), "AssumeRole");
            purpose->asks_lasting_key |= span_among_nocase(buf_span(&value), LASTING_KEY_ACTIONS);
        }
        if (field_is(&field.name, "xamzcredential"))
            read_scopes(purpose, buf_span(&value));
    }
    return found;
}

static bool names_aws_operation(const struct http_head *request, struct span route, struct span last, const char *host)
{
    struct span operation = http_head_get(request, "x-amz-target");

    if (span_among(span_until(span_of(host), "."), "sts sts-fips") ||
        (operation.len && span_among(span_take_last(&operation, '.'), AWS_OPERATIONS)))
        return true;
    /* Of these names, a file may well have the first. */
    return span_among_nocase(last, AWS_ENDPOINTS) &&
           (!span_is_nocase(last, "credentials") || span_contains_nocase(route, "/federation/"));
}

struct purpose purpose_of(const struct http_head *request, const struct url_path *path, const char *host)
{
    struct purpose purpose = { .is_get = span_among(request->method, "GET HEAD"), .is_only_login = true };
    struct span route = buf_span(&path->loose), query = request->target, last = SPAN(""), parent = last;
    bool may_end_early = is_unclear(path), ends_in_token = false;

    FOR_EACH_PART (segment, route, '/') {
        if (segment.len == 0)
            continue;
        purpose.names_repository = span_is_nocase(parent, "repos") || span_is_nocase(last, "repositories");
        parent = last;
        last = segment;
        purpose.ends_in_login = has_login_word(segment);
        purpose.is_about_login |= purpose.ends_in_login;
        purpose.is_only_login &= purpose.ends_in_login || span_is(segment, "api") || is_version(segment);
        ends_in_token = is_token_endpoint(segment) || (ends_in_token && may_end_early);
    }
    /* A name with a dot is a file's, as in /auth/config.json. */
    bool names_file = purpose.is_get && span_has(last, '.') && !may_end_early;
    purpose.is_read = purpose.is_get && (names_file || !ends_in_token);
    FOR_EACH (const struct http_field, field, request->fields, request->field_count)
        if (span_is_nocase(field->name, "authorization"))
            read_scopes(&purpose, field->value);
    span_next(&query, '?');

    struct parameters found = read_parameters(&purpose, query, FIELDS_IN_FORM);
    purpose.asks_registry = found.has_registry_scope || (purpose.ends_in_login && found.has_service);
    purpose.asks_aws |=
        (purpose.is_signed_for_aws && found.has_session) || names_aws_operation(request, route, last, host);
    purpose.asks_for_token = purpose.asks_aws || found.has_grant || (purpose.asks_registry && purpose.is_about_login) ||
                             (span_is(request->method, "POST") && ends_in_token);
    purpose.is_about_login &= !names_file;
    purpose.is_about_login |= purpose.asks_for_token || purpose.asks_registry || (purpose.is_read && found.has_service);
    purpose.has_form = !purpose.is_read && span_contains_nocase(http_head_get(request, "content-type"), "urlencoded");
    return purpose;
}

void purpose_add_endpoint(struct buf *out, const struct url_path *path, const char *host)
{
    if (is_unclear(path))
        return;
    buf_add_string(out, host);
    buf_add(out, span_without_suffix(buf_span(&path->loose), "/"));
}

static bool is_small(const struct http_head *head)
{
    return span_to_number(http_head_get(head, "content-length"), LIMIT_MINTED_SMALL_BODY_BYTES, &(uint64_t){ 0 });
}

bool purpose_needs_body(const struct purpose *purpose, const struct http_head *request, bool has_tokens)
{
    if (!(purpose->ends_in_login || (purpose->has_form && (purpose->is_about_login || has_tokens))) ||
        !span_is(request->method, "POST") || http_head_count(request, "content-encoding"))
        return false;
    return is_small(request) || (purpose->asks_for_token && !http_head_count(request, "content-length"));
}

void purpose_add_body(struct purpose *purpose, struct span body)
{
    purpose->asks_for_token |= read_parameters(purpose, body, fields_guess_syntax(body)).has_grant;
    purpose->asks_for_token |= purpose->asks_aws;
    purpose->is_about_login |= purpose->asks_for_token;
}

/* A file or an object. A server that dates every reply, so that none is cached, says that with Pragma too. */
static bool is_stored(const struct purpose *purpose, const struct http_head *reply)
{
    return purpose->is_get && !(purpose->asks_registry && purpose->asks_for_token) &&
           http_head_count(reply, "last-modified") && !http_head_lists(reply, "pragma", "no-cache");
}

static bool has_any(struct span type, const char *marks)
{
    FOR_EACH_PART (mark, span_of(marks), ' ')
        if (span_contains(type, mark))
            return true;
    return false;
}

/* Whether a text is held though its length is great or unknown. A guest can pad a reply, and choose its format. */
static bool is_held_at_any_length(const struct purpose *purpose, struct span type)
{
    bool is_one_json = span_ends(span_trim(type), "json") && !has_any(type, "ndjson");

    return has_any(type, "urlencoded") ||
           (!purpose->is_read && (has_any(type, purpose->is_about_login ? OTHER_FORMATS : "javascript") ||
                                  (purpose->ends_in_login && is_one_json)));
}

enum reply_reading purpose_choose_reading(const struct purpose *purpose, const struct http_head *reply)
{
    struct span given = span_until(http_head_get(reply, "content-type"), ";");
    char lower[64];
    struct span type = span_make(lower, MIN(given.len, sizeof(lower)));
    bool is_part = reply->status == 206;
    bool has_clone_token = purpose->names_repository && http_head_count(reply, "x-github-request-id");

    for (size_t i = 0; i < type.len; i++)
        lower[i] = ascii_lower(given.data[i]);
    if (is_stored(purpose, reply) && !has_clone_token)
        return REPLY_PASSED;
    /* The XML of S3 and EC2 may be long or slow, and an object may have any name. */
    if (purpose->has_only_aws_keys && !purpose->asks_aws && has_any(type, "xml"))
        return REPLY_PASSED;
    if (purpose->asks_for_token)
        return is_part ? REPLY_UNREADABLE : REPLY_HELD;
    if (has_clone_token && has_any(type, "javascript"))
        return REPLY_UNREADABLE;

    bool is_json = has_any(type, "json"), is_suspect = !purpose->is_read || purpose->is_about_login;
    if (!is_json && (!is_suspect || has_any(type, "event-stream") ||
                     (type.len && !has_any(type, "text/ urlencoded " OTHER_FORMATS))))
        return REPLY_PASSED;
    if (is_part && !span_starts(http_head_get(reply, "content-range"), "bytes 0-"))
        return is_suspect || http_head_lists(reply, "cache-control", "no-store") ? REPLY_UNREADABLE : REPLY_PASSED;
    if (is_part)
        return has_any(type, "urlencoded") ? REPLY_UNREADABLE : REPLY_WATCHED;
    if (is_held_at_any_length(purpose, type) || (purpose->is_about_login && is_small(reply)))
        return REPLY_HELD;
    /* STS takes a web identity without a signature, and other servers than AWS's have it. */
    if (has_any(type, "xml"))
        return purpose->has_form || is_small(reply) ? REPLY_HELD : REPLY_PASSED;
    return REPLY_WATCHED;
}
