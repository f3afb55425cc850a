#include "gateway/dns/lookup.h"

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/dns/pins.h"
#include "gateway/report.h"
#include "gateway/scrub/replace.h"

/* Behind a company proxy, DNS may never answer: how long to wait, and how long to remember a silence. */
#define PROXIED_WAIT_MS 1000
#define PROXIED_SILENCE_MS 300000

void lookup_cancel(struct lookup *lookup)
{
    resolver_cancel(&lookup->wait);
    event_drop(&lookup->deadline);
    buf_free(&lookup->held);
}

static void conclude(struct lookup *lookup, enum dns_code code, const struct address *addresses, size_t count)
{
    lookup_cancel(lookup);
    lookup->done(lookup->context, code, addresses, count);
}

/* The port is not known yet and NO_PROXY may name a single port, so both web ports must bypass the proxy. */
static bool is_proxied(const struct lookup *lookup)
{
    struct span no_proxy = spec_no_proxy(&lookup->gateway->spec);

    return gateway_has_proxy(lookup->gateway) && !(proxy_is_bypassed(no_proxy, lookup->name.text, NULL, 80) &&
                                                   proxy_is_bypassed(no_proxy, lookup->name.text, NULL, 443));
}

static void conclude_refused(struct lookup *lookup)
{
    lookup->was_refused = true;
    conclude(lookup, DNS_NO_SUCH_NAME, NULL, 0);
}

static void conclude_synthetic(struct lookup *lookup)
{
    struct address address;
    bool pinned = !lookup->type && pins_add_synthetic(lookup->gateway->pins, &lookup->name, &address) == 0;

    conclude(lookup, pinned || lookup->type ? DNS_OK : DNS_FAILED, &address, pinned);
}

/* The guest's connect() succeeds before the gateway dials, so the guest must get only routable addresses. */
static bool is_routable(const struct address *address)
{
    union socket_address to;
    socklen_t len = endpoint_to_socket(&(struct endpoint){ *address, 9 }, &to);
    AUTO_CLOSE int fd = socket(to.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return fd >= 0 && connect(fd, &to.any, len) == 0; /* a UDP connect() sends nothing */
}

/* Without descriptors neither the resolver nor is_routable() had a socket, so the name is not at fault. */
static bool is_out_of_descriptors(void)
{
    AUTO_CLOSE int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);

    return fd < 0 && (errno == EMFILE || errno == ENFILE);
}

static void conclude_unresolved(struct lookup *lookup, const struct resolution *resolution)
{
    struct query query = { .name = lookup->name.text };

    if (resolution->status == RESOLVED_BUSY) {
        report_limit(lookup->gateway, "refused a look-up: %d are under way, which is the limit", LIMIT_LOOKUPS);
    } else if (is_proxied(lookup)) {
        conclude_synthetic(lookup);
        return;
    } else if (is_out_of_descriptors()) {
        report_no_descriptors(lookup->gateway);
    } else {
        report_failure(lookup->gateway, &query, "%s",
                       resolution->status == RESOLVED_NO_ANSWER    ? "the host's DNS server does not answer"
                       : resolution->status == RESOLVED_UNREADABLE ? "its records are malformed or too large"
                       : resolution->status == RESOLVED            ? "this host has no route to it"
                                                                   : "there is no such name");
    }
    conclude(lookup, resolution->status == RESOLVED_NO_SUCH_NAME ? DNS_NO_SUCH_NAME : DNS_FAILED, NULL, 0);
}

static void on_resolved(void *context, const struct resolution *resolution)
{
    struct lookup *lookup = context;
    struct address vetted[RESOLVER_MAX_ADDRESSES];
    struct query refused = { 0 };
    struct record refusal = { .event = "dns", .query = &refused };
    size_t count = 0;
    bool any_allowed = false;

    for (size_t i = 0; i < resolution->count; i++) {
        struct query query = { .name = lookup->name.text, .address = &resolution->addresses[i] };
        struct decision decision = gateway_decide(lookup->gateway, &query);

        any_allowed |= decision_allows(decision);
        if (!decision_allows(decision)) {
            refused = query;
            refusal.decision = decision;
        } else if (is_routable(query.address) && pins_add(lookup->gateway->pins, &lookup->name, query.address) == 0) {
            vetted[count++] = *query.address;
        }
    }
    if (count) {
        conclude(lookup, DNS_OK, vetted, count);
    } else if (refused.name && (!any_allowed || is_proxied(lookup))) {
        refused.port = lookup->port;
        report_decision(lookup->gateway, &refusal);
        conclude_refused(lookup);
    } else {
        conclude_unresolved(lookup, resolution);
    }
}

/* Answers with the records, scrubbed. A host that a record names is not pinned, and needs its own look-up. */
static void conclude_with_records(struct lookup *lookup, struct span records)
{
    const struct replacer *scrubber = lookup->gateway->scrubber;
    AUTO_BUF struct buf clean = { 0 };
    struct replace_stream stream = { scrubber, .fixed = true };

    for (struct reader reader = reader_of(records); reader.rest.len;) {
        struct span data = wire_get_bytes(&reader, wire_get_u16(&reader));

        wire_put_u16(&clean, (uint16_t)data.len);
        if (scrubber) {
            replace_feed(&stream, data, &clean);
            replace_flush(&stream, &clean);
        } else {
            buf_add(&clean, data);
        }
    }
    replace_stream_free(&stream);
    lookup->records = clean.failed ? SPAN("") : buf_span(&clean);
    conclude(lookup, clean.failed ? DNS_FAILED : DNS_OK, NULL, 0);
}

/* Answers "no records", as for a name that does not exist, so that an intranet's names cannot be told apart. */
static void refuse_records(struct lookup *lookup, const struct query *query, struct decision decision)
{
    report_decision(lookup->gateway, &(struct record){ .event = "dns", .query = query, .decision = decision });
    conclude(lookup, DNS_OK, NULL, 0);
}

static void vet_zone(struct lookup *lookup);

/* Records have no address to vet, so the addresses of the nearest enclosing name show if they are an intranet's. */
static void on_zone_resolved(void *context, const struct resolution *resolution)
{
    struct lookup *lookup = context;
    struct query query = { .name = lookup->owner.text };
    struct decision decision = { .cause = CAUSE_ALLOWED };
    struct name parent;

    for (size_t i = 0; i < resolution->count && (i == 0 || !decision_allows(decision)); i++) {
        query.address = &resolution->addresses[i];
        decision = gateway_decide(lookup->gateway, &query);
    }
    if (!decision_allows(decision)) {
        refuse_records(lookup, &query, decision);
    } else if (resolution->status != RESOLVED && resolution->status != RESOLVED_NO_SUCH_NAME) {
        conclude_unresolved(lookup, resolution);
    } else if (resolution->count == 0 && name_parse(span_skip(span_of(strchr(lookup->zone.text, '.')), 1), &parent) &&
               strchr(parent.text, '.')) {
        lookup->zone = parent;
        vet_zone(lookup);
    } else {
        conclude_with_records(lookup, buf_span(&lookup->held));
    }
}

/* A denied zone is never looked up, so the records below it cannot be vetted and are refused. */
static void vet_zone(struct lookup *lookup)
{
    struct query query = { .name = lookup->zone.text };
    struct decision decision = gateway_decide(lookup->gateway, &query);

    if (!decision_allows(decision)) {
        refuse_records(lookup, &query, decision);
        return;
    }
    lookup->wait = (struct resolver_wait){ .done = on_zone_resolved, .context = lookup, .skips_search_list = true };
    resolver_ask(lookup->gateway->resolver, &lookup->zone, 0, &lookup->wait);
}

static bool has_rule_by_name(struct gateway *gateway, const struct name *name)
{
    struct decision decision = gateway_decide(gateway, &(struct query){ .name = name->text });

    return decision_allows(decision) && decision.rule->kind != RULE_PUBLIC;
}

static bool is_only_public(struct lookup *lookup)
{
    struct name owner;

    return !has_rule_by_name(lookup->gateway, &lookup->name) &&
           !(service_owner(&lookup->name, &owner) && has_rule_by_name(lookup->gateway, &owner));
}

static void on_records(void *context, const struct resolution *resolution)
{
    struct lookup *lookup = context;

    /* Clients try many service names that do not exist, so a missing one gets no notice. */
    if (resolution->status == RESOLVED_NO_SUCH_NAME && !is_proxied(lookup)) {
        conclude(lookup, is_only_public(lookup) ? DNS_OK : DNS_NO_SUCH_NAME, NULL, 0);
    } else if (resolution->status != RESOLVED) {
        conclude_unresolved(lookup, resolution);
    } else if (resolution->records.len == 0 || !is_only_public(lookup)) {
        conclude_with_records(lookup, resolution->records);
    } else if (!resolution->name.text[0]) {
        conclude_unresolved(lookup, &(struct resolution){ .status = RESOLVED_UNREADABLE });
    } else {
        if (!service_owner(&resolution->name, &lookup->owner))
            lookup->owner = resolution->name;
        lookup->zone = lookup->owner;
        /* DNS has answered, so the short deadline for a proxied host no longer applies. */
        event_drop(&lookup->deadline);
        buf_add(&lookup->held, resolution->records);
        if (lookup->held.failed)
            conclude(lookup, DNS_FAILED, NULL, 0);
        else
            vet_zone(lookup);
    }
}

/* A rule for NAME also allows services such as _ldap._tcp.NAME, unless a rule denies them. A refusal names NAME. */
static void decide_for_owner(struct lookup *lookup, struct name *owner, struct query *query, struct record *record)
{
    if (decision_allows(record->decision) || record->decision.cause == CAUSE_DENY_RULE)
        return;
    query->name = owner->text;
    record->decision = gateway_decide(lookup->gateway, query);
    if (!decision_allows(record->decision))
        return;
    query->name = lookup->name.text;
    if (service_admit(&lookup->name, owner))
        return;
    record->reason = "too many different services have been looked up; to allow it, add --allow with its full name";
    record->reason_advises_rule = true;
}

static void on_deadline(evutil_socket_t fd, short what, void *context)
{
    struct lookup *lookup = context;

    (void)fd, (void)what;
    lookup->gateway->dns_silent_until_ms = clock_now_ms() + PROXIED_SILENCE_MS;
    conclude_synthetic(lookup);
}

void lookup_start(struct lookup *lookup)
{
    struct gateway *gateway = lookup->gateway;
    const char *name = lookup->name.text;
    struct query query = { .name = name };
    struct name owner;

    if (strcmp(name, NAME_OF_HOST) == 0 || strcmp(name, "localhost") == 0 || name_is_below(name, "localhost")) {
        struct address own = strcmp(name, NAME_OF_HOST) == 0 ? pins_address_of_host() : address_constant("127.0.0.1");

        conclude(lookup, DNS_OK, &own, 1);
        return;
    }
    struct record record = { .event = "dns", .query = &query, .decision = gateway_decide(gateway, &query) };
    if (lookup->type && service_owner(&lookup->name, &owner))
        decide_for_owner(lookup, &owner, &query, &record);
    if (!decision_allows(record.decision))
        query.port = lookup->port;
    if (!report_decision(gateway, &record)) {
        conclude_refused(lookup);
        return;
    }
    if (is_proxied(lookup) && (lookup->deadline = evtimer_new(gateway->base, on_deadline, lookup))) {
        bool is_silent = clock_now_ms() < gateway->dns_silent_until_ms;

        /* DNS is asked even if it has been silent: a cached or timely answer is vetted as usual. */
        event_add_ms(lookup->deadline, is_silent ? PROXIED_WAIT_MS / 10 : PROXIED_WAIT_MS);
    }
    lookup->wait = (struct resolver_wait){ .done = lookup->type ? on_records : on_resolved, .context = lookup };
    resolver_ask(gateway->resolver, &lookup->name, lookup->type, &lookup->wait);
}
