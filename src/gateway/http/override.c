#include "gateway/http/override.h"

#include "gateway/limits.h"

#define NAME "_method"
#define DISPOSITION "content-disposition"

#define REASON_FOUND "a _method in its body overrides its method, where rules for methods apply"
#define REASON_UNSEARCHED(why) \
    "its compressed body " why " and could hide a _method, where rules for methods apply; send it uncompressed"

static size_t all_decoded_bytes;

static const char *const overrides[] = { "x-http-method-override", "x-http-method", "x-method-override",
                                         "x-original-url", "x-rewrite-url" };

static void begin_name(struct override_scan *scan)
{
    scan->in_name = true;
    scan->has_failed = false;
    scan->matched = scan->escape_digits = 0;
}

static bool is_whole_name(const struct override_scan *scan)
{
    return scan->in_name && !scan->has_failed && scan->matched == strlen(NAME);
}

static void end_name(struct override_scan *scan)
{
    scan->is_found |= is_whole_name(scan);
    scan->in_name = false;
}

/* PHP drops leading spaces, reads "." as "_" and stops at a NUL. Rack drops brackets. */
static void take_decoded(struct override_scan *scan, char c)
{
    bool is_dropped = c == '\0' || ascii_in(c, " \t\r\n[]");

    if (scan->matched == strlen(NAME) && is_dropped)
        end_name(scan);
    else if (scan->matched < strlen(NAME) && (ascii_lower(c) == NAME[scan->matched] || (c == '.' && !scan->matched)))
        scan->matched++;
    else
        scan->has_failed |= scan->matched || !is_dropped;
}

static void begin_escape(struct override_scan *scan, unsigned digits)
{
    scan->escape_digits = digits;
    scan->escape_value = 0;
}

static void take_name_byte(struct override_scan *scan, char c)
{
    if (scan->escape_digits && ascii_hex(c) < 0) {
        scan->escape_digits = 0;
        scan->has_failed = true;
    } else if (scan->escape_digits) {
        scan->escape_value = scan->escape_value * 16 + (unsigned)ascii_hex(c);
        if (--scan->escape_digits == 0)
            take_decoded(scan, (char)(scan->escape_value < 0x80 ? scan->escape_value : '?'));
    } else if (c == '%' && scan->syntax != OVERRIDE_JSON) {
        begin_escape(scan, 2);
    } else {
        take_decoded(scan, (char)(c == '+' ? ' ' : c));
    }
}

static void take_form_byte(struct override_scan *scan, char c)
{
    if (!scan->in_name && !scan->in_value)
        begin_name(scan);
    if (c == '=' || c == '&' || c == ';') {
        end_name(scan);
        scan->in_value = c == '=';
    } else if (scan->in_name) {
        take_name_byte(scan, c);
    }
}

/* Any parameter from "Content-Disposition" to the next empty line counts, however it is quoted or folded. */
static void take_multipart_byte(struct override_scan *scan, char c)
{
    if (scan->disposition_matched < strlen(DISPOSITION)) {
        bool goes_on = ascii_lower(c) == DISPOSITION[scan->disposition_matched];

        scan->disposition_matched = goes_on ? scan->disposition_matched + 1 : ascii_lower(c) == DISPOSITION[0];
        scan->line_bytes = 1;
        return;
    }
    if (c == '=' || (c == '\'' && !is_whole_name(scan)))
        begin_name(scan);
    else if (ascii_in(c, "\";'\n") && scan->matched)
        end_name(scan);
    else if (scan->in_name && c != '"' && c != '\\')
        take_name_byte(scan, c);
    if (c == '\n' && scan->line_bytes == 0) {
        scan->disposition_matched = 0;
        scan->in_name = false;
    }
    scan->line_bytes = c == '\n' ? 0 : scan->line_bytes + (c != '\r');
}

/* Only a key of the outermost object counts. */
static void take_json_byte(struct override_scan *scan, char c)
{
    if (scan->after_backslash) {
        scan->after_backslash = false;
        scan->has_failed |= c != 'u';
        begin_escape(scan, c == 'u' ? 4 : 0);
    } else if (scan->in_string) {
        scan->after_backslash = c == '\\';
        scan->in_string = c != '"';
        /* JSON's readers drop nothing from a key. */
        scan->has_failed |= scan->in_string && scan->matched == strlen(NAME);
        if (scan->in_string && !scan->after_backslash && !scan->has_failed)
            take_name_byte(scan, c);
    } else if (c == '"') {
        scan->in_string = true;
        begin_name(scan);
    } else if (c == ':' && scan->depth == 1) {
        end_name(scan);
    } else if (c == '{' || c == '[') {
        scan->depth++;
    } else if ((c == '}' || c == ']') && scan->depth) {
        scan->depth--;
    }
}

bool override_scan(struct override_scan *scan, struct span bytes)
{
    for (size_t i = 0; scan->syntax && i < bytes.len && !scan->is_found; i++) {
        if (scan->syntax == OVERRIDE_FORM)
            take_form_byte(scan, bytes.data[i]);
        else if (scan->syntax == OVERRIDE_MULTIPART)
            take_multipart_byte(scan, bytes.data[i]);
        else if (scan->syntax == OVERRIDE_JSON)
            take_json_byte(scan, bytes.data[i]);
    }
    return scan->is_found;
}

static bool may_be_read_as(struct span field, enum override_syntax syntax)
{
    struct span type = span_until(field, ";");

    /* Rack takes a body without a type for a form. */
    if (syntax == OVERRIDE_FORM)
        return span_trim(span_until(type, ",")).len == 0 || span_contains_nocase(type, "urlencoded");
    /* Laravel looks for JSON anywhere in the field. */
    return syntax == OVERRIDE_JSON ? span_contains_nocase(field, "json") : span_contains_nocase(type, "multipart/");
}

/* Starts a scan for each syntax that the body may be read in. A form's scan, if any, is the first. */
static void choose_syntaxes(const struct http_head *head, struct override_scan out[OVERRIDE_SYNTAX_COUNT])
{
    if (!span_is_nocase(head->method, "POST"))
        return;
    for (enum override_syntax syntax = OVERRIDE_FORM; syntax <= OVERRIDE_JSON; syntax++) {
        bool applies = syntax == OVERRIDE_FORM && !http_head_count(head, "content-type");

        FOR_EACH (const struct http_field, field, head->fields, head->field_count)
            applies |= span_is_nocase(field->name, "content-type") && may_be_read_as(field->value, syntax);
        if (applies)
            (out++)->syntax = syntax;
    }
}

/* Servers decode UTF-16 and the like before they parse JSON, and ignore the punctuation of a charset's name. */
static bool names_other_unicode(struct span type)
{
    FOR_EACH_PART (parameter, type, ';') {
        char word[sizeof("charsetutf8")] = "";
        size_t len = 0;

        for (size_t i = 0; i < parameter.len && len < sizeof(word) - 1; i++)
            if (ascii_is_alnum(parameter.data[i]))
                word[len++] = ascii_lower(parameter.data[i]);
        if (span_starts(span_of(word), "charsetutf") && strcmp(word, "charsetutf8") != 0)
            return true;
    }
    return false;
}

const char *override_body_begin(struct override_body *body, const struct http_head *head)
{
    struct span decodable = SPAN("");
    size_t count = 0;

    choose_syntaxes(head, body->raw);
    if (!override_body_is_searched(body))
        return NULL;
    FOR_EACH (const struct http_field, field, head->fields, head->field_count) {
        if (span_is_nocase(field->name, "content-type") && names_other_unicode(field->value))
            return "its body's charset could hide a _method, where rules for methods apply; send it in UTF-8";
        for (struct span rest = field->value; rest.len && span_is_nocase(field->name, "content-encoding");) {
            struct span name = span_trim(span_next(&rest, ','));

            count += name.len && !span_is_nocase(name, "identity");
            if (span_among_nocase(name, DECODER_NAMES))
                decodable = name;
        }
    }
    /* Clients also put words in Content-Encoding that name no compression, such as "utf-8" and "amz-1.0". */
    if (count == 0 || (count == 1 && !decodable.len && body->raw[0].syntax != OVERRIDE_FORM))
        return NULL;
    if (count > 1 || !decodable.len)
        return REASON_UNSEARCHED("is not plain gzip, deflate, br or zstd");
    memcpy(body->decoded, body->raw, sizeof(body->decoded));
    body->decoder = decoder_new(decodable);
    return body->decoder ? NULL : REASON_UNSEARCHED("is one too many at once");
}

static bool scan_all(struct override_scan scans[OVERRIDE_SYNTAX_COUNT], struct span bytes)
{
    for (size_t i = 0; i < OVERRIDE_SYNTAX_COUNT; i++)
        if (override_scan(&scans[i], bytes))
            return true;
    return false;
}

const char *override_body_take(struct override_body *body, struct span bytes)
{
    AUTO_BUF struct buf piece = { 0 };

    if (scan_all(body->raw, bytes))
        return REASON_FOUND;
    for (int more = 0; body->decoder && (bytes.len || more); buf_clear(&piece)) {
        size_t offered = bytes.len;

        if ((more = decoder_run(body->decoder, &bytes, &piece)) < 0)
            return REASON_UNSEARCHED("cannot be decoded");
        if (scan_all(body->decoded, buf_span(&piece)))
            return REASON_FOUND;
        body->encoded_bytes += offered - bytes.len;
        body->decoded_bytes += buf_len(&piece);
        all_decoded_bytes += buf_len(&piece);
        if (all_decoded_bytes > LIMIT_DECODED_REQUESTS_BYTES ||
            body->decoded_bytes > LIMIT_DECODED_FREE_BYTES + (uint64_t)LIMIT_DECODED_RATIO * body->encoded_bytes)
            return REASON_UNSEARCHED("holds too much to be searched");
    }
    return NULL;
}

void override_body_free(struct override_body *body)
{
    decoder_free(TAKE(body->decoder));
    all_decoded_bytes -= body->decoded_bytes;
    body->decoded_bytes = 0;
}

static bool has_method_parameter(struct span target)
{
    struct override_scan scan = { .syntax = OVERRIDE_FORM };

    override_scan(&scan, span_skip(target, span_until(target, "?").len + 1));
    return override_scan(&scan, SPAN("&"));
}

bool override_is_in(const struct http_head *head)
{
    for (size_t f = 0; f < head->field_count; f++) {
        char name[32];

        /* CGI and its descendants treat "_" and "-" in a field's name alike. */
        if (!span_copy(head->fields[f].name, name, sizeof(name)))
            continue;
        for (char *c = name; (c = strchr(c, '_'));)
            *c = '-';
        for (size_t i = 0; i < COUNT(overrides); i++)
            if (span_is_nocase(span_of(name), overrides[i]))
                return true;
    }
    return has_method_parameter(head->target);
}
