#include "workspace/git/vet_values.h"

#include "spec/key_shapes.h"
#include "workspace/git/refs.h"

#define VALUE_MAX_BYTES 2048
#define REMOTE_MAX_BYTES 100
#define PLACEHOLDER_MIN_BYTES 12

static bool has_placeholder(struct span text)
{
    while (span_cut(&text, SPAN(KEY_SHAPES_PLACEHOLDER_MARK), NULL))
        if (span_word(text, "").len >= PLACEHOLDER_MIN_BYTES)
            return true;
    return false;
}

static bool is_plain(struct span word, const char *signs)
{
    return span_is_word(word, signs) && !ascii_in(word.data[0], "-.");
}

static bool is_host(struct span authority, bool may_have_user)
{
    struct span user = authority, host = span_take_last(&user, '@');

    if (host.len < authority.len && !(may_have_user && is_plain(user, "-._")))
        return false;
    if (span_eat(&host, "["))
        return span_is_word(span_next(&host, ']'), ":.") && (!host.len || span_is_word(host, ":"));
    return is_plain(span_next(&host, ':'), "-._") && (!host.len || span_to_number(host, UINT16_MAX, &(uint64_t){ 0 }));
}

static bool is_remote_path(struct span path)
{
    return !path.len || (span_is_word(path, "-._~/+%@,=") && path.data[0] != '-');
}

enum vet_url vet_url_kind(struct span url)
{
    struct span rest = url, scheme;

    if (!url.len || url.len > VALUE_MAX_BYTES || has_placeholder(url))
        return VET_URL_REFUSED;
    if (span_starts(url, "/") || span_starts(url, "./") || span_starts(url, "../") || span_starts(url, "file:///") ||
        is_plain(url, "-._/"))
        return span_fits_in_header(url) && !span_has(url, '\t') && !span_contains(url, SPAN("::")) ? VET_URL_LOCAL
                                                                                                   : VET_URL_REFUSED;
    if (!span_cut(&rest, SPAN("://"), &scheme))
        return is_host(span_next(&rest, ':'), true) && rest.len && is_remote_path(rest) ? VET_URL_SECURE
                                                                                        : VET_URL_REFUSED;
    if (!span_among(scheme, "https ssh http git") || !is_host(span_next(&rest, '/'), span_starts(url, "ssh://")) ||
        !is_remote_path(rest))
        return VET_URL_REFUSED;
    return span_among(scheme, "https ssh") ? VET_URL_SECURE : VET_URL_OPEN;
}

bool vet_is_remote_name(struct span name)
{
    return name.len <= REMOTE_MAX_BYTES && is_plain(name, "-._") && vet_is_ref(name);
}

bool vet_is_ref(struct span name)
{
    return name.len <= VALUE_MAX_BYTES && git_ref_name_is_valid(name) && name.data[0] != '-' && !has_placeholder(name);
}

/* A ref, or a pattern that ends in a star. */
static bool is_ref_pattern(struct span name)
{
    return vet_is_ref(span_without_suffix(name, "/*"));
}

bool vet_refspec_stays(struct span refspec, struct span remote)
{
    span_eat(&refspec, "+");

    struct span from = span_next(&refspec, ':'), rest = refspec;
    return is_ref_pattern(from) && (span_starts(from, "refs/") || span_is(from, "HEAD")) && is_ref_pattern(refspec) &&
           span_ends(from, "*") == span_ends(refspec, "*") && span_is(span_next(&rest, '/'), "refs") &&
           span_is(span_next(&rest, '/'), "remotes") && span_equal(span_next(&rest, '/'), remote) && rest.len;
}

bool vet_refspec_mirrors(struct span refspec, const char *prefix)
{
    span_eat(&refspec, "+");

    struct span from = span_next(&refspec, ':');
    return span_equal(from, refspec) && span_starts(from, prefix) && is_ref_pattern(from);
}
