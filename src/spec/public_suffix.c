#include "spec/public_suffix.h"

#include "base/fd.h"

#include <dlfcn.h>
#include <libpsl.h>
#include <pthread.h>

#define LIBRARY "libpsl.so.5"
/* libpsl cannot say whether a suffix lies below a name, so that is looked up in the list's text. */
#define LIST_PATH "/usr/share/publicsuffix/public_suffix_list.dat"
#define LIST_MAX_BYTES (16 * MIB)
#define AWS_EXAMPLES \
    "such as BUCKET.s3.REGION.amazonaws.com, sts.REGION.amazonaws.com and bedrock-runtime.REGION.amazonaws.com; "

static const psl_ctx_t *list;
static __typeof__(psl_is_public_suffix2) *is_suffix;

int public_suffix_load(struct error *error)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    __typeof__(psl_latest) *latest;
    void *library;

    pthread_mutex_lock(&lock);
    if (!list && (library = dlopen(LIBRARY, RTLD_LAZY | RTLD_LOCAL)) &&
        (*(void **)&is_suffix = dlsym(library, "psl_is_public_suffix2")) &&
        (*(void **)&latest = dlsym(library, "psl_latest")))
        list = latest(NULL);

    bool is_loaded = list;
    pthread_mutex_unlock(&lock);
    return is_loaded ? 0 : error_refuse(error, "cannot load libpsl and its list; install it (libpsl5 on Debian)");
}

bool public_suffix_is_in_public_dns(const char *name)
{
    /* RFC 8375 sets home.arpa aside for home networks. */
    if (!list || name_is_below(name, "home.arpa"))
        return false;
    for (const char *dot = name; (dot = strchr(dot, '.'));)
        if (is_suffix(list, ++dot, PSL_TYPE_ICANN | PSL_TYPE_NO_STAR_RULE))
            return true;
    return false;
}

/* The first entry below `name`, or the empty span. One that starts with "!" is an exception, and no suffix. */
static struct span find_suffix_below(struct span text, struct span name)
{
    while (text.len) {
        struct span entry = span_until(span_next(&text, '\n'), " \t\r/");

        if (entry.len > name.len && entry.data[0] != '!' && entry.data[entry.len - name.len - 1] == '.' &&
            span_equal(span_skip(entry, entry.len - name.len), name))
            return entry;
    }
    return SPAN("");
}

static int check_wildcard(const struct rule *target, struct buf *text, struct error *error)
{
    struct span name = span_of(target->name.text);
    int r = public_suffix_load(error);

    if (r < 0)
        return r;
    if (buf_len(text) == 0 && (r = file_read(AT_FDCWD, LIST_PATH, text, LIST_MAX_BYTES)) < 0)
        return error_set(error, r, "read " LIST_PATH "; install it (publicsuffix on Debian), or name each host");

    struct span suffix = is_suffix(list, name.data, PSL_TYPE_ANY) ? name : find_suffix_below(buf_span(text), name);
    const char *examples = span_ends(name, "amazonaws.com") ? AWS_EXAMPLES : "";
    return suffix.len
               ? error_refuse(error,
                              "anyone can have a site below %.*s, and would get the secret; name its hosts, %sin "
                              "a named sandbox with 'update --revoke NAME --secret NAME@HOST'",
                              SPAN_ARG(suffix), examples)
               : 0;
}

int public_suffix_check_targets(const struct policy *policy, struct error *error)
{
    AUTO_BUF struct buf text = { 0 };

    FOR_EACH (const struct rule, rule, policy->rules, policy->rule_count) {
        int r = rule->role == ROLE_SECRET && rule->kind == RULE_WILDCARD ? check_wildcard(rule, &text, error) : 0;

        if (r < 0)
            return error_wrap(error, r, "--secret: rule '%s'", rule->text);
    }
    return 0;
}
