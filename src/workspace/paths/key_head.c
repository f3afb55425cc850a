#include "workspace/paths/key_head.h"

#include "base/text.h"

#define BLANKS " \t\r\n"

/* Whether the JSON has a member `name` whose value starts as `value` does. */
static bool has_member(struct span text, const char *name, const char *value)
{
    while (span_cut(&text, span_of(name), NULL)) {
        span_eat_all(&text, BLANKS);
        if (!span_eat(&text, ":"))
            continue;
        span_eat_all(&text, BLANKS);
        if (span_starts(text, value))
            return true;
    }
    return false;
}

static bool is_json_login(struct span text)
{
    return has_member(text, "\"private_key\"", "\"-----BEGIN") || has_member(text, "\"type\"", "\"service_account\"") ||
           has_member(text, "\"type\"", "\"authorized_user\"") ||
           (has_member(text, "\"client_secret\"", "\"") && has_member(text, "\"token_uri\"", "\"")) ||
           (has_member(text, "\"kty\"", "\"") && has_member(text, "\"d\"", "\""));
}

static bool is_pem_key(struct span text, bool is_cut)
{
    if (!span_starts(text, "-----BEGIN ") && !span_starts(text, "Bag Attributes") &&
        !span_starts(text, "Key Attributes"))
        return false;
    /* A key may follow a chain of certificates. */
    return span_contains(text, SPAN("PRIVATE KEY-----")) || span_contains(text, SPAN("PRIVATE KEY BLOCK-----")) ||
           span_starts(text, "-----BEGIN OpenVPN Static key") ||
           (is_cut && span_contains(text, SPAN("-----BEGIN CERTIFICATE-----")));
}

bool key_head_find(struct span head, bool is_cut, enum stand_in_format *format)
{
    AUTO_BUF struct buf decoded = { 0 };

    if (span_starts(head, "\xff\xfe") || span_starts(head, "\xfe\xff")) {
        text_decode_file(head, &decoded);
        head = buf_span(&decoded);
    }
    span_eat(&head, BYTE_ORDER_MARK);
    for (span_eat_all(&head, BLANKS); span_starts(head, "# ") || span_starts(head, "#\n"); span_eat_all(&head, BLANKS))
        span_next(&head, '\n');

    *format = FORMAT_UNKNOWN;
    if (span_starts(head, "{") && is_json_login(head))
        *format = FORMAT_JSON;
    else if (is_pem_key(head, is_cut))
        *format = FORMAT_PEM;
    else if (span_starts(head, "apiVersion: v1") && span_contains(head, SPAN("\nclusters:")))
        *format = FORMAT_YAML;
    return *format != FORMAT_UNKNOWN || decoded.failed || span_starts(head, "AGE-SECRET-KEY-1") ||
           span_starts(head, "PuTTY-User-Key-File-") || span_starts(head, "---- BEGIN SSH2 ENCRYPTED PRIVATE KEY");
}
