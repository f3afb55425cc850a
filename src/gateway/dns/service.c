#include "gateway/dns/service.h"

#include "gateway/limits.h"

/* RFC 6335 gives a service's name 15 bytes. */
#define SERVICE_LABEL_MAX_BYTES 16
#define PROTOCOLS "_tcp _udp _tls _sctp"
#define LABELS_MAX_BYTES (SERVICE_LABEL_MAX_BYTES + sizeof("._sctp."))

bool service_owner(const struct name *name, struct name *out)
{
    struct span rest = span_of(name->text), service = span_next(&rest, '.');

    if (!span_starts(service, "_") || service.len > SERVICE_LABEL_MAX_BYTES)
        return false;
    if (span_among(span_until(rest, "."), PROTOCOLS))
        span_next(&rest, '.');
    return name_parse(rest, out);
}

bool service_admit(const struct name *name, const struct name *owner)
{
    static char seen[LIMIT_SERVICE_LABELS][LABELS_MAX_BYTES];
    struct span labels = span_make(name->text, strlen(name->text) - strlen(owner->text));

    for (size_t i = 0; i < COUNT(seen); i++)
        if (seen[i][0] ? span_is(labels, seen[i]) : span_copy(labels, seen[i], sizeof(seen[i])))
            return true;
    return false;
}
