#include "credential/aws/claim.h"

#include "credential/aws/query.h"

#include <time.h>

#define STAMP_FORMAT "%Y%m%dT%H%M%SZ"
/* Far beyond any date, and too small to overflow when added to one. */
#define SECONDS_MAX (1ULL << 48)

/* The text of a version 4 signature's fields, from either place. */
struct written_fields {
    struct buf algorithm, credential, date;
};

static void written_fields_free(struct written_fields *fields)
{
    buf_free(&fields->algorithm);
    buf_free(&fields->credential);
    buf_free(&fields->date);
}

void aws_claim_free(struct aws_claim *claim)
{
    buf_free(&claim->id);
    buf_free(&claim->signature);
    buf_free(&claim->stamp);
    buf_free(&claim->scope);
    buf_free(&claim->signed_names);
}

struct span aws_claim_service(const struct aws_claim *claim)
{
    struct span scope = buf_span(&claim->scope);

    span_take_last(&scope, '/');
    return span_take_last(&scope, '/');
}

bool aws_claim_is_for_s3(const struct aws_claim *claim)
{
    return claim->scheme == AWS_SIGV2 ||
           span_among(aws_claim_service(claim), "s3 s3express s3-outposts s3-object-lambda");
}

static bool read_time(struct span text, struct aws_claim *claim)
{
    static const char *const formats[] = { STAMP_FORMAT, "%a, %d %b %Y %T GMT", "%a, %d %b %Y %T +0000",
                                           "%a, %d %b %Y %T -0000" };
    char copy[40], stamp[sizeof(copy)];

    for (size_t i = 0; i < COUNT(formats) && span_copy(text, copy, sizeof(copy)); i++) {
        struct tm parts = { 0 };
        const char *end = strptime(copy, formats[i], &parts);

        if (!end || *end || !strftime(stamp, sizeof(stamp), STAMP_FORMAT, &parts))
            continue;

        time_t seconds = timegm(&parts);
        buf_add_string(&claim->stamp, stamp);
        claim->signed_at = (uint64_t)seconds;
        return seconds > 0;
    }
    return false;
}

static struct span find_date(const struct http_head *head)
{
    return http_head_get(head, http_head_count(head, "x-amz-date") ? "x-amz-date" : "date");
}

/* From the right, as some servers let an id have slashes. Some have no regions, and take an empty one. */
static bool read_credential(struct span text, size_t scope_parts, struct aws_claim *claim)
{
    struct span id = text;

    for (size_t i = 0; i < scope_parts; i++) {
        struct span part = span_take_last(&id, '/');

        if (i ? span_word(part, "-_.").len != part.len : !span_is(part, SIGV4_TERMINATOR))
            return false;
    }
    buf_add(&claim->id, id);
    buf_add(&claim->scope, span_skip(text, id.len + 1));
    return id.len;
}

/* A name that came twice would multiply the text that is hashed. */
static bool are_signed_names_sound(struct span names)
{
    struct span seen[LIMIT_HEAD_FIELDS];
    size_t count = 0;
    bool has_host = false;

    for (size_t i = 0; i < names.len; i++)
        if (names.data[i] != ascii_lower(names.data[i]))
            return false;
    FOR_EACH_PART (name, names, ';') {
        bool is_host = span_among(name, "host :authority");

        if (count == COUNT(seen) || !(is_host || http_is_token(name)))
            return false;
        for (size_t i = 0; i < count; i++)
            if (span_equal(seen[i], name))
                return false;
        seen[count++] = name;
        has_host |= is_host;
    }
    /* Otherwise the real signature would be good for every server of the service. */
    return has_host;
}

static enum aws_scheme read_version_4(const struct written_fields *fields, struct aws_claim *claim)
{
    if (!span_is(buf_span(&fields->algorithm), SIGV4_ALGORITHM))
        return read_credential(buf_span(&fields->credential), 3, claim) ? AWS_OTHER : AWS_UNREADABLE;
    return read_credential(buf_span(&fields->credential), 4, claim) && read_time(buf_span(&fields->date), claim) &&
                   are_signed_names_sound(buf_span(&claim->signed_names))
               ? AWS_SIGV4
               : AWS_UNREADABLE;
}

static enum aws_scheme read_header(const struct http_head *head, struct aws_claim *claim)
{
    AUTO(written_fields_free) struct written_fields fields = { 0 };
    struct span rest = http_head_get(head, "authorization"), algorithm = span_next(&rest, ' ');

    /* Many servers take a word of the header for their key, whatever its scheme, so no field may hide another word. */
    if (span_has(rest, '\t') || (span_is(algorithm, "AWS") && span_has(rest, ' ')))
        return AWS_UNREADABLE;
    if (span_is(algorithm, "AWS")) {
        buf_add(&claim->signature, span_take_last(&rest, ':'));
        buf_add(&claim->id, rest);
        return rest.len && read_time(find_date(head), claim) ? AWS_SIGV2 : AWS_UNREADABLE;
    }
    while (span_eat_all(&rest, ", "), rest.len) {
        struct span item = span_take_until(&rest, ", ");
        struct buf *field = span_eat(&item, "Credential=")      ? &fields.credential
                            : span_eat(&item, "SignedHeaders=") ? &claim->signed_names
                            : span_eat(&item, "Signature=")     ? &claim->signature
                                                                : NULL;

        if (!field || buf_len(field))
            return AWS_UNREADABLE;
        buf_add(field, item);
    }
    buf_add(&fields.algorithm, algorithm);
    buf_add(&fields.date, find_date(head));
    return read_version_4(&fields, claim);
}

/* A URL of version 4 need not say when it expires. `base` is what the number counts from. */
static bool read_expiry(const struct http_head *head, const char *name, uint64_t base, struct aws_claim *claim)
{
    AUTO_BUF struct buf text = { 0 };
    size_t count = aws_query_get(head, name, &text);

    if (count != 1 || !span_to_number(buf_span(&text), SECONDS_MAX, &claim->expires_at))
        return count == 0 && base;
    claim->expires_at += base;
    return true;
}

static enum aws_scheme read_query_of_version_4(const struct http_head *head, struct aws_claim *claim)
{
    AUTO(written_fields_free) struct written_fields fields = { 0 };

    if (aws_query_get(head, "X-Amz-Algorithm", &fields.algorithm) != 1 ||
        aws_query_get(head, "X-Amz-Credential", &fields.credential) != 1 ||
        aws_query_get(head, "X-Amz-Date", &fields.date) != 1 ||
        aws_query_get(head, "X-Amz-SignedHeaders", &claim->signed_names) != 1 ||
        aws_query_get(head, "X-Amz-Signature", &claim->signature) != 1)
        return AWS_UNREADABLE;

    enum aws_scheme scheme = read_version_4(&fields, claim);
    return scheme != AWS_SIGV4 || read_expiry(head, "X-Amz-Expires", claim->signed_at, claim) ? scheme : AWS_UNREADABLE;
}

static enum aws_scheme read_query_of_version_2(const struct http_head *head, struct aws_claim *claim)
{
    if (aws_query_get(head, "AWSAccessKeyId", &claim->id) != 1 ||
        aws_query_get(head, "Signature", &claim->signature) != 1)
        return AWS_UNREADABLE;
    if (aws_query_get(head, "SignatureVersion", NULL))
        return AWS_OTHER;
    /* This version signs decoded values line by line, so a line break could bring an expiry of its own. */
    if (span_contains_nocase(aws_query_of(head), "%0a"))
        return AWS_UNREADABLE;
    return read_expiry(head, "Expires", 0, claim) ? AWS_SIGV2 : AWS_UNREADABLE;
}

static bool is_aws_authorization(const struct http_field *field)
{
    struct span value = field->value;

    return (span_eat(&value, "AWS4-") || span_eat(&value, "AWS ")) && span_is_nocase(field->name, "authorization");
}

/* Some servers split a query at ";" too. */
static bool hides_key_id(struct span text)
{
    while (span_next(&text, ';'), text.len) {
        struct aws_parameter inner = { .name = span_until(text, "=;") };

        if (aws_parameter_is(&inner, "X-Amz-Credential") || aws_parameter_is(&inner, "AWSAccessKeyId"))
            return true;
    }
    return false;
}

void aws_claim_read(const struct http_head *head, struct aws_claim *out)
{
    bool in_header = false, has_version_4 = false, has_version_2 = false, is_hidden = hides_key_id(aws_query_of(head));
    struct aws_parameter parameter;
    size_t count = 0;

    for (size_t i = 0; i < head->field_count; i++)
        in_header |= is_aws_authorization(&head->fields[i]);
    for (struct span rest = aws_query_of(head); aws_query_next(&rest, &parameter); count++) {
        has_version_4 |= aws_parameter_is(&parameter, "X-Amz-Credential");
        has_version_2 |= aws_parameter_is(&parameter, "AWSAccessKeyId");
    }
    if (!in_header && !has_version_4 && !has_version_2 && !is_hidden)
        return;
    out->is_presigned = !in_header;
    /* With two signatures, the server might obey the one that was not checked. */
    if (in_header + has_version_4 + has_version_2 > 1 || (in_header && http_head_count(head, "authorization") > 1) ||
        is_hidden || count > LIMIT_AWS_PARAMETERS)
        out->scheme = AWS_UNREADABLE;
    else if (in_header)
        out->scheme = read_header(head, out);
    else
        out->scheme = has_version_4 ? read_query_of_version_4(head, out) : read_query_of_version_2(head, out);
    if (out->id.failed || out->signature.failed || out->stamp.failed || out->scope.failed || out->signed_names.failed)
        out->scheme = AWS_UNREADABLE;
}
