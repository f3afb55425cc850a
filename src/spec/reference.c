#include "spec/reference.h"

#include "policy/name.h"

#include <fnmatch.h>
#include <stdio.h>

#define OFFICIAL "library/"

bool digest_is_valid(struct span text)
{
    struct span digits = span_skip(text, strlen("sha256:"));

    span_eat_all(&digits, "0123456789abcdef");
    return text.len == DIGEST_BYTES && span_starts(text, "sha256:") && digits.len == 0;
}

static bool is_lower_alnum(char c)
{
    return ascii_is_alnum(c) && c == ascii_lower(c);
}

static bool is_repository(struct span path)
{
    if (path.len == 0 || span_ends(path, "/"))
        return false;
    FOR_EACH_PART (part, path, '/') {
        for (size_t i = 0; i < part.len; i++)
            if (!is_lower_alnum(part.data[i]) && !(i && i + 1 < part.len && ascii_in(part.data[i], "._-")))
                return false;
        if (part.len == 0)
            return false;
    }
    return true;
}

static bool is_tag(struct span tag)
{
    return span_is_word(tag, "_.-") && !ascii_in(tag.data[0], ".-");
}

/* Empty if the name has no registry. */
static struct span registry_in(struct span name)
{
    struct span first = span_until(name, "/");
    bool is_host = span_until(first, ".:").len < first.len || span_is_nocase(first, "localhost");

    return first.len < name.len && is_host ? first : SPAN("");
}

static bool take_registry(struct span *name, struct reference *out)
{
    struct span first = registry_in(*name), registry = SPAN(REFERENCE_DEFAULT_REGISTRY);
    struct authority authority;

    if (first.len) {
        if (!authority_parse(first, &authority))
            return false;
        if (!span_among_nocase(first, "index.docker.io registry-1.docker.io"))
            registry = first;
        span_next(name, '/');
    }
    if (!span_copy(registry, out->registry, sizeof(out->registry)))
        return false;
    for (char *c = out->registry; *c; c++)
        *c = ascii_lower(*c);
    return true;
}

static bool shorten(struct reference *reference)
{
    bool is_default = strcmp(reference->registry, REFERENCE_DEFAULT_REGISTRY) == 0;
    struct span path = span_of(reference->repository), first = span_until(path, "/");
    /* If the registry were left out, a first part with a dot would be read as the registry. */
    bool shows_registry = !is_default || span_has(first, '.') || span_is(first, "localhost");

    if (is_default && span_starts(path, OFFICIAL) && !span_has(span_skip(path, strlen(OFFICIAL)), '/'))
        path = span_skip(path, strlen(OFFICIAL));

    int len = snprintf(reference->text, sizeof(reference->text), "%s%s%.*s%c%s%s",
                       shows_registry ? reference->registry : "", shows_registry ? "/" : "", SPAN_ARG(path),
                       reference->digest[0] ? '@' : ':', reference->tag, reference->digest);
    return len < (int)sizeof(reference->text);
}

static bool parse(struct span text, struct reference *out)
{
    bool has_digest = span_has(text, '@');
    struct span digest = text, name = span_next(&digest, '@');

    if (!take_registry(&name, out))
        return false;

    bool has_tag = span_has(name, ':');
    struct span tag = name, path = span_next(&tag, ':');
    bool is_official = strcmp(out->registry, REFERENCE_DEFAULT_REGISTRY) == 0 && !span_has(path, '/');
    size_t start = is_official ? strlen(OFFICIAL) : 0;

    memcpy(out->repository, OFFICIAL, start);
    return is_repository(path) && (!has_tag || is_tag(tag)) && (!has_digest || digest_is_valid(digest)) &&
           span_copy(path, out->repository + start, sizeof(out->repository) - start) &&
           span_copy(has_digest ? SPAN("")
                     : has_tag  ? tag
                                : SPAN("latest"),
                     out->tag, sizeof(out->tag)) &&
           span_copy(digest, out->digest, sizeof(out->digest)) && shorten(out);
}

int reference_parse(struct span text, struct reference *out, struct error *error)
{
    *out = (struct reference){ 0 };
    span_eat(&text, "docker://");
    /* The name is not echoed, since people put logins into such names. */
    if (!parse(text, out))
        return error_refuse(error, "the image's name is not valid; write [REGISTRY/]NAME[:TAG][@sha256:DIGEST] with "
                                   "NAME in lower case, as in debian:12");
    return 0;
}

bool reference_matches(const char *pattern, const char *text)
{
    struct span wanted = registry_in(span_of(pattern)), named = registry_in(span_of(text));
    AUTO_FREE char *wanted_text = span_dup(wanted);
    AUTO_FREE char *named_text = span_dup(named);

    return wanted_text && named_text && fnmatch(wanted_text, named_text, 0) == 0 &&
           fnmatch(pattern + wanted.len, text + named.len, 0) == 0;
}
