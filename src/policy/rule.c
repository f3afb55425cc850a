#include "policy/rule.h"

#define KNOWN_METHODS \
    "GET HEAD POST PUT PATCH DELETE OPTIONS TRACE QUERY PROPFIND PROPPATCH MKCOL COPY MOVE LOCK UNLOCK REPORT SEARCH"

static const struct port_range every_port = { 1, UINT16_MAX };

void rule_free(struct rule *rule)
{
    free(rule->text);
    free(rule->methods);
    url_path_free(&rule->path);
}

int rule_split(struct span list, struct strv *out)
{
    const char *start = list.data;

    for (bool more = true; more;) {
        more = span_has(list, ',');

        struct span item = span_next(&list, ',');
        if (more && span_among_nocase(span_trim(item), KNOWN_METHODS))
            continue;
        if (strv_add(out, span_trim(span_make(start, (size_t)(item.data + item.len - start)))) < 0)
            return -ENOMEM;
        start = list.data;
    }
    return 0;
}

/* The methods are all the words of `text` but the last. Takes them off `text`. */
static int parse_methods(struct span *text, struct rule *rule, struct error *error)
{
    AUTO_BUF struct buf methods = { 0 };
    struct span list = *text;

    if (!span_has(list, ' '))
        return 0;
    *text = span_take_last(&list, ' ');
    while (list.len) {
        struct span method = span_next_of(&list, ", ");

        if (method.len == 0)
            continue;
        if (!span_among_nocase(method, KNOWN_METHODS))
            return error_refuse(error,
                                "'%.*s' is not an HTTP method; separate hosts with commas, and put methods "
                                "first, as in 'GET,HEAD example.com/path/*'",
                                SPAN_ARG(method));
        if (buf_len(&methods))
            buf_add_char(&methods, ' ');
        for (size_t i = 0; i < method.len; i++)
            buf_add_char(&methods, ascii_upper(method.data[i]));
    }
    if (buf_len(&methods) == 0 && !methods.failed)
        return error_refuse(error, "the list of methods is empty; name some, or leave it out");
    rule->methods = buf_take_string(&methods);
    return rule->methods ? 0 : error_memory(error);
}

static int parse_ports(struct span text, struct rule *rule, struct error *error)
{
    bool is_range = span_has(text, '-');
    uint64_t first = 0, last = 0;

    rule->port_count = 1;
    rule->ports[0] = every_port;
    if (span_is(text, "*"))
        return 0;
    struct span low = span_next(&text, '-');
    if (!span_to_number(low, UINT16_MAX, &first) || !span_to_number(is_range ? text : low, UINT16_MAX, &last) ||
        first == 0 || last < first)
        return error_refuse(error, "the port must be a number from 1 to 65535, a range such as 8000-8100, or *");
    rule->ports[0] = (struct port_range){ (uint16_t)first, (uint16_t)last };
    return 0;
}

static void default_ports(struct rule *rule, uint16_t scheme_port)
{
    rule->port_count = 1;
    if (rule->role != ROLE_DENY && scheme_port) {
        rule->ports[0] = (struct port_range){ scheme_port, scheme_port };
    } else if (rule->role == ROLE_SECRET || rule->role == ROLE_QUESTION) {
        rule->ports[0] = (struct port_range){ 443, 443 };
    } else if (rule->role == ROLE_DENY || rule->kind == RULE_NETWORK) {
        rule->ports[0] = every_port;
    } else {
        rule->ports[0] = (struct port_range){ 80, 80 };
        rule->ports[rule->port_count++] = (struct port_range){ 443, 443 };
    }
}

static int parse_host(struct span host, struct rule *rule, struct error *error)
{
    if (span_is_nocase(host, "public")) {
        rule->kind = RULE_PUBLIC;
    } else if (span_among_nocase(host, "host " NAME_OF_HOST " " NAME_OF_HOST ".")) {
        rule->kind = RULE_HOST;
    } else if (network_parse(host, &rule->network)) {
        rule->kind = RULE_NETWORK;
    } else if (span_is(host, "*")) {
        return error_refuse(error, "'*' would match every name; write 'public' for every public host");
    } else {
        rule->kind = span_eat(&host, "*.") ? RULE_WILDCARD : RULE_NAME;
        if (span_has(host, '*'))
            return error_refuse(error, "a wildcard stands only for the leading labels, as in '*.example.com'");
        if (!name_parse(host, &rule->name))
            return error_refuse(error, "this is not a host name, an address or a network; write one such as "
                                       "example.com, 192.0.2.7 or 10.0.0.0/8, and international names as xn--...");
        if (rule->kind == RULE_WILDCARD && rule->role != ROLE_DENY && !strchr(rule->name.text, '.'))
            return error_refuse(error, "this would match a whole top-level domain; name a domain, as in "
                                       "'*.example.com', or write 'public'");
        if (strcmp(rule->name.text, "localhost") == 0)
            return error_refuse(error, "localhost is the guest's own; write host:PORT for a port of the host");
    }
    return 0;
}

/*
 * The length of HOST[:PORTS], including the "/BITS" of a network; any other slash begins the path. In a URL, as in
 * https://192.0.2.7/1, a number after the slash is a path: read as a network, it would open half of the internet.
 */
static size_t authority_len(struct span text, bool is_url)
{
    struct span first = span_until(text, "/"), after = span_skip(text, first.len + 1);
    struct span bits = span_until(after, ":]/");
    struct address address;
    uint64_t number;

    bool in_brackets = span_starts(first, "[") && !span_has(first, ']');
    if (in_brackets || (!is_url && address_parse(first, &address) && span_to_number(bits, UINT64_MAX, &number)))
        return first.len + 1 + span_until(after, "/").len;
    return first.len;
}

static bool starts_at_base(struct span host, const struct network *network)
{
    struct address written;

    span_eat(&host, "[");
    return address_parse(span_until(host, "/]"), &written) && address_equal(&written, &network->base);
}

static int parse_path(struct span path, struct rule *rule, struct error *error)
{
    if (path.len == 0 || span_among(path, "/ /*"))
        return 0;
    if (span_until(path, "?#").len < path.len)
        return error_refuse(error, "a rule matches the path alone; leave out the query");
    rule->has_path = true;
    if (url_path_parse(path, &rule->path) < 0)
        return error_memory(error);
    if (rule->path.ambiguous && rule->role != ROLE_QUESTION)
        return error_refuse(error, "the path hides '..', a slash or a control byte; write it plainly");
    return 0;
}

static int check_role(const struct rule *rule, bool has_port, struct error *error)
{
    if (rule_is_http(rule) && !rule->tcp)
        return error_refuse(error, "methods and paths apply to HTTP, not to UDP; leave them out");
    if (rule->kind == RULE_HOST && rule->role != ROLE_DENY && (!has_port || rule_has_every_port(rule)))
        return error_refuse(error, "name the host's port, as in host:5432");
    if (rule->role == ROLE_ALLOW_PRIVATE && rule->kind != RULE_NAME && rule->kind != RULE_WILDCARD)
        return error_refuse(error, "this takes a host name; give addresses and other rules to --allow");
    if (rule->role == ROLE_PASSTHROUGH && rule_is_http(rule))
        return error_refuse(error, "methods and paths cannot be seen in what is not read; leave them out");
    if (rule->role == ROLE_PASSTHROUGH && rule->kind == RULE_PUBLIC)
        return error_refuse(error, "nothing would be searched for secrets; name the hosts that need it");
    if (rule->role != ROLE_SECRET)
        return 0;
    if (rule->udp)
        return error_refuse(error, "secrets are swapped only in HTTPS, not in UDP; leave out 'udp:'");
    if (rule->kind == RULE_PUBLIC || (rule->kind == RULE_NETWORK && rule->network.bits < 128))
        return error_refuse(error, "anyone with a server there would get the secret; name its host");
    return 0;
}

static int parse(struct span text, struct rule *rule, struct error *error)
{
    struct span host, ports;
    uint16_t scheme_port = 0;
    int r;

    if ((r = parse_methods(&text, rule, error)) < 0)
        return r;
    rule->tcp = !span_eat(&text, "udp:");
    rule->udp = !rule->tcp || (rule->role == ROLE_DENY && !rule->methods);
    if (span_eat(&text, "https://") || span_eat(&text, "wss://"))
        scheme_port = 443;
    else if (span_eat(&text, "http://") || span_eat(&text, "ws://"))
        scheme_port = 80;
    else if (span_contains(text, SPAN("://")))
        return error_refuse(error, "only http:// and https:// are understood; write HOST:PORT");
    if (scheme_port == 80 && rule->role == ROLE_SECRET)
        return error_refuse(error, "secrets are swapped only in HTTPS; use the host's https:// address");

    size_t len = authority_len(text, scheme_port);
    bool has_port = authority_split(span_head(text, len), &host, &ports);
    if ((r = parse_host(host, rule, error)) < 0 || (r = parse_path(span_skip(text, len), rule, error)) < 0)
        return r;
    if (rule->kind == RULE_NETWORK && span_skip(text, len).len && !starts_at_base(host, &rule->network))
        return error_refuse(error, "this could be a network, or an address with a path; start the address with "
                                   "https://, or write the network's first address");
    if (rule->tcp && rule->has_path)
        rule->udp = false;
    if (!has_port)
        default_ports(rule, scheme_port);
    else if ((r = parse_ports(ports, rule, error)) < 0)
        return r;
    return check_role(rule, has_port, error);
}

int rule_parse(struct span text, enum rule_role role, struct rule *out, struct error *error)
{
    struct span after_scheme = text;

    text = span_trim(text);
    if (text.len == 0)
        return error_refuse(error, "a rule is empty; name a host, as in example.com");
    if (text.len > RULE_MAX_BYTES || span_has(text, '\0'))
        return error_refuse(error, "a rule is text of at most %d bytes; shorten it", RULE_MAX_BYTES);
    /* Check for a login before any error quotes the rule, since what precedes an "@" may be a password. */
    if (span_contains(text, SPAN("://"))) {
        span_next(&after_scheme, '/');
        span_eat(&after_scheme, "/");
    }
    if (span_has(span_until(after_scheme, "/"), '@'))
        return error_refuse(error, "a rule cannot hold a login; leave out the part up to '@'");

    out->role = role;
    out->text = span_dup(text);
    if (!out->text)
        return error_memory(error);
    int r = parse(text, out, error);
    return r < 0 ? error_wrap(error, r, "rule '%.*s'", SPAN_ARG(span_until(text, "?#"))) : 0;
}

bool rule_has_port(const struct rule *rule, uint16_t port)
{
    for (size_t i = 0; i < rule->port_count; i++)
        if (port >= rule->ports[i].first && port <= rule->ports[i].last)
            return true;
    return false;
}

bool rule_has_every_port(const struct rule *rule)
{
    return rule->ports[0].first == every_port.first && rule->ports[0].last == every_port.last;
}

bool rule_has_name(const struct rule *rule, const char *name)
{
    if (rule->kind == RULE_WILDCARD)
        return name_is_below(name, rule->name.text);
    return rule->kind == RULE_NAME && strcmp(name, rule->name.text) == 0;
}

static bool covers_hosts(const struct rule *outer, const struct rule *inner)
{
    if ((inner->role == ROLE_ALLOW_PRIVATE || inner->role == ROLE_PASSTHROUGH) && outer->role != inner->role)
        return false;
    switch (inner->kind) {
    case RULE_NAME:
        return outer->kind == RULE_PUBLIC || rule_has_name(outer, inner->name.text);
    case RULE_WILDCARD:
        return outer->kind == RULE_PUBLIC || (outer->kind == RULE_WILDCARD && (name_equal(&outer->name, &inner->name) ||
                                                                               rule_has_name(outer, inner->name.text)));
    case RULE_NETWORK:
        /* `public` covers no address rule, since an address rule also opens the host's own addresses. */
        return outer->kind == RULE_NETWORK && network_contains(&outer->network, &inner->network);
    default:
        return outer->kind == inner->kind;
    }
}

static bool covers_ports(const struct rule *outer, const struct rule *inner)
{
    for (size_t i = 0; i < inner->port_count; i++) {
        bool is_covered = false;

        for (size_t o = 0; o < outer->port_count; o++)
            is_covered |=
                outer->ports[o].first <= inner->ports[i].first && inner->ports[i].last <= outer->ports[o].last;
        if (!is_covered)
            return false;
    }
    return (outer->tcp || !inner->tcp) && (outer->udp || !inner->udp);
}

bool rule_covers(const struct rule *outer, const struct rule *inner)
{
    for (struct span methods = span_of(inner->methods); outer->methods && methods.len;)
        if (!span_among(span_next(&methods, ' '), outer->methods))
            return false;
    /* The inner pattern is matched as a path, so its "*" is covered only by a "*" of the outer pattern. */
    return outer->role != ROLE_DENY && covers_hosts(outer, inner) && covers_ports(outer, inner) &&
           (!outer->methods || inner->methods) &&
           (!outer->has_path || (inner->has_path && url_path_surely_matches(&outer->path, &inner->path)));
}
