#include "image/registry/origin.h"

#include "image/limits.h"

#include <curl/curl.h>
#include <stdio.h>

static bool get_part(CURLU *url, CURLUPart part, char *out, size_t size)
{
    char *text = NULL;
    bool found = curl_url_get(url, part, &text, CURLU_DEFAULT_PORT) == CURLUE_OK && span_copy(span_of(text), out, size);

    curl_free(text);
    return found;
}

static bool has_part(CURLU *url, CURLUPart part)
{
    char *text = NULL;
    bool found = curl_url_get(url, part, &text, 0) == CURLUE_OK;

    curl_free(text);
    return found;
}

bool origin_parse(const char *url, struct origin *out)
{
    char scheme[sizeof("https")], host[NAME_MAX_BYTES + 2], port[sizeof("65535")], both[sizeof(host) + sizeof(port)];
    CURLU *parsed = strlen(url) <= LIMIT_URL_BYTES ? curl_url() : NULL;
    bool is_valid = parsed && curl_url_set(parsed, CURLUPART_URL, url, 0) == CURLUE_OK &&
                    get_part(parsed, CURLUPART_SCHEME, scheme, sizeof(scheme)) &&
                    get_part(parsed, CURLUPART_HOST, host, sizeof(host)) &&
                    get_part(parsed, CURLUPART_PORT, port, sizeof(port)) && !has_part(parsed, CURLUPART_USER) &&
                    !has_part(parsed, CURLUPART_PASSWORD) && !has_part(parsed, CURLUPART_ZONEID);

    curl_url_cleanup(parsed);
    if (!is_valid || !span_among(span_of(scheme), "http https"))
        return false;
    *out = (struct origin){ .is_tls = strcmp(scheme, "https") == 0 };
    snprintf(both, sizeof(both), "%s:%s", host, port);
    return authority_parse(span_of(both), &out->at);
}

bool origin_equal(const struct origin *a, const struct origin *b)
{
    return a->is_tls == b->is_tls && a->at.port == b->at.port && name_equal(&a->at.name, &b->at.name) &&
           (a->at.name.text[0] || address_equal(&a->at.address, &b->at.address));
}

bool origin_is_loopback(const struct origin *origin)
{
    return origin->at.name.text[0] ? strcmp(origin->at.name.text, "localhost") == 0
                                   : address_is_loopback(&origin->at.address);
}

struct origin_text origin_text(const struct authority *at)
{
    struct origin_text out;

    snprintf(out.text, sizeof(out.text), "%s:%u",
             at->name.text[0] ? at->name.text : address_host_text(&at->address).text, at->port);
    return out;
}

int origin_check(const struct origin *target, const struct address *address, const struct origin *registry,
                 const struct ranges *ranges, struct error *error)
{
    if (!address && !target->at.name.text[0])
        address = &target->at.address;

    bool is_local = address ? address_is_loopback(address) : origin_is_loopback(target);
    bool is_protected =
        is_local ? !origin_is_loopback(registry) : address && ranges_classify(ranges, address, NULL) == CLASS_PROTECTED;
    if (is_protected && !origin_equal(target, registry))
        return error_report(error, -EPERM, "the registry points to %s, a protected address; do not trust this registry",
                            origin_text(&target->at).text);
    if (!target->is_tls && !(is_local && origin_is_loopback(registry)))
        return error_report(error, -EPERM,
                            "the registry points to %s in plain HTTP, which is only for loopback; have it use HTTPS",
                            origin_text(&target->at).text);
    return 0;
}
