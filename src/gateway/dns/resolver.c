#include "gateway/dns/resolver.h"

#include "base/clock.h"
#include "base/fd.h"
#include "gateway/dns/settings.h"
#include "gateway/report.h"

#define CARES_NO_DEPRECATED /* what replaces ares_query() is not in Debian 12 */
#include <ares.h>
#include <sys/stat.h>

#define FIRST_TRY_MS 1500
#define TRIES 2
/* Long enough that a client's A and AAAA queries share one answer, and no longer than records commonly last. */
#define KEEP_MIN_MS 1000
#define KEEP_MAX_MS 60000
#define KEEPER_WAIT_MS 1000

struct cached_name {
    struct resolver *resolver;
    struct name name;
    uint16_t type;
    bool skips_search_list;
    struct resolution resolution;
    struct records records;
    bool is_pending, is_sent;
    bool exists;    /* an attempt has shown that the name exists, but without records of `type` */
    size_t attempt; /* along the search list */
    uint64_t expiry_ms;
    LIST_HEAD(, resolver_wait) waits;
};

/* The gateway can see that /etc/resolv.conf or /etc/hosts has changed, but only the keeper can open the new file. */
struct host_file {
    enum gateway_file which;
    const char *path;
    int fd; /* -1 if there is no such file */
    struct stat seen;
    bool is_awaited;
};

struct resolver {
    struct event_base *base;
    ares_channel channel;
    struct event *timer;
    struct event **sockets; /* one event for each socket that c-ares waits on */
    size_t socket_count;
    struct host_file resolv_conf, hosts;
    struct event *files_timer;
    struct dns_settings settings;
    bool is_changing_servers;
    struct cached_name *entries[LIMIT_LOOKUPS];
};

/* Also stores the file's current status in `seen`. */
static bool has_changed(struct host_file *file)
{
    struct stat was = file->seen, *is = &file->seen;

    if (stat(file->path, is) < 0)
        *is = (struct stat){ 0 };
    return is->st_dev != was.st_dev || is->st_ino != was.st_ino || is->st_size != was.st_size ||
           is->st_ctim.tv_sec != was.st_ctim.tv_sec || is->st_ctim.tv_nsec != was.st_ctim.tv_nsec;
}

static struct host_file host_file_open(enum gateway_file which, const char *path)
{
    struct host_file file = { which, path };

    has_changed(&file);
    file.fd = S_ISREG(file.seen.st_mode) ? open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC) : -1;
    return file;
}

/* Adds nothing for a file that cannot be read. */
static void host_file_read(const struct host_file *file, struct buf *out)
{
    if (file->fd >= 0 && (lseek(file->fd, 0, SEEK_SET) < 0 || fd_read_all(file->fd, out, LIMIT_HOST_FILE_BYTES) < 0))
        buf_clear(out);
}

static void ask_if_changed(struct resolver *resolver, struct host_file *file)
{
    if (file->is_awaited || !has_changed(file))
        return;
    report_ask_for(file->which);
    file->is_awaited = true;
    event_add_ms(resolver->files_timer, KEEPER_WAIT_MS);
}

/* Stops waiting for the keeper. The impossible size makes the next look-up see a change and ask again. */
static void give_up_on(struct host_file *file)
{
    if (file->is_awaited)
        file->seen.st_size = -1;
    file->is_awaited = false;
}

static void arm_timer(struct resolver *resolver)
{
    struct timeval wait;

    if (ares_timeout(resolver->channel, NULL, &wait))
        event_add(resolver->timer, &wait);
}

static void on_event(evutil_socket_t fd, short what, void *context)
{
    struct resolver *resolver = context;

    ares_process_fd(resolver->channel, what & EV_READ ? fd : ARES_SOCKET_BAD, what & EV_WRITE ? fd : ARES_SOCKET_BAD);
    arm_timer(resolver);
}

static void on_socket_state(void *context, ares_socket_t fd, int readable, int writable)
{
    struct resolver *resolver = context;
    short what = (short)(EV_PERSIST | (readable ? EV_READ : 0) | (writable ? EV_WRITE : 0));
    size_t i = 0;

    while (i < resolver->socket_count && event_get_fd(resolver->sockets[i]) != fd)
        i++;
    if (i < resolver->socket_count) {
        event_free(resolver->sockets[i]);
        resolver->sockets[i] = resolver->sockets[--resolver->socket_count];
    }

    struct event *event = readable || writable ? event_new(resolver->base, fd, what, on_event, resolver) : NULL;
    if (event && PUSH(resolver->sockets, resolver->socket_count, event))
        event_add(event, NULL);
    else
        event_drop(&event);
}

void resolver_cancel(struct resolver_wait *wait)
{
    if (wait->is_waiting)
        LIST_REMOVE(wait, entry);
    wait->is_waiting = false;
}

static void conclude(struct cached_name *entry, uint64_t keep_ms)
{
    entry->expiry_ms = clock_now_ms() + MAX(MIN(keep_ms, KEEP_MAX_MS), KEEP_MIN_MS);
    /* The entry stays pending meanwhile, so that a look-up started by a `done` callback cannot reuse it. */
    for (struct resolver_wait *wait; (wait = LIST_FIRST(&entry->waits));) {
        resolver_cancel(wait);
        wait->done(wait->context, &entry->resolution);
    }
    entry->is_pending = entry->is_sent = false;
}

static void add_address(struct resolution *resolution, const struct address *address)
{
    size_t of_family = 0;

    for (size_t i = 0; i < resolution->count; i++)
        of_family += address_is_v4(&resolution->addresses[i]) == address_is_v4(address);
    if (of_family < RESOLVER_MAX_ADDRESSES / 2)
        resolution->addresses[resolution->count++] = *address;
}

static void send_attempt(struct cached_name *entry);

static void take_failure(struct cached_name *entry, int status)
{
    if (entry->resolver->is_changing_servers) {
        entry->is_sent = false;
    } else if (status == ARES_SUCCESS || status == ARES_ENOTFOUND || status == ARES_ENODATA) {
        entry->exists |= status != ARES_ENOTFOUND;
        entry->attempt++;
        send_attempt(entry);
    } else {
        entry->resolution.status = RESOLVED_NO_ANSWER;
        conclude(entry, 0);
    }
}

static void on_addresses(void *context, int status, int timeouts, struct ares_addrinfo *info)
{
    struct cached_name *entry = context;
    uint64_t keep_ms = KEEP_MAX_MS;

    (void)timeouts;
    for (const struct ares_addrinfo_node *node = info ? info->nodes : NULL; node; node = node->ai_next) {
        struct endpoint endpoint;

        if (!entry->resolver->is_changing_servers && endpoint_from_socket(node->ai_addr, &endpoint))
            add_address(&entry->resolution, &endpoint.address);
        keep_ms = MIN(keep_ms, (uint64_t)MAX(node->ai_ttl, 0) * 1000);
    }
    if (info)
        ares_freeaddrinfo(info);
    if (entry->resolution.count)
        conclude(entry, keep_ms);
    else
        take_failure(entry, status);
}

static void on_records(void *context, int status, int timeouts, unsigned char *reply, int len)
{
    struct cached_name *entry = context;
    int r = status == ARES_SUCCESS ? records_read(span_make(reply, (size_t)len), entry->type, &entry->records) : 0;

    (void)timeouts;
    if (r < 0) {
        entry->resolution.status = RESOLVED_UNREADABLE;
        conclude(entry, 0);
    } else if (buf_len(&entry->records.bytes)) {
        entry->resolution.records = buf_span(&entry->records.bytes);
        entry->resolution.name = entry->records.name;
        conclude(entry, entry->records.ttl * 1000ULL);
    } else {
        take_failure(entry, status);
    }
}

/* c-ares keeps the search list that it started with, so it is given whole names. */
static void send_attempt(struct cached_name *entry)
{
    static const struct ares_addrinfo_hints hints = { .ai_flags = ARES_AI_NOSORT, .ai_socktype = SOCK_STREAM };
    static const struct dns_settings no_search_list;
    struct resolver *resolver = entry->resolver;
    AUTO_BUF struct buf name = { 0 };

    if (!settings_search(entry->skips_search_list ? &no_search_list : &resolver->settings, &entry->name, entry->attempt,
                         &name)) {
        entry->resolution.status = entry->type && entry->exists ? RESOLVED : RESOLVED_NO_SUCH_NAME;
        conclude(entry, 0);
    } else if (name.failed) {
        take_failure(entry, ARES_ENOMEM);
    } else if (entry->type) {
        ares_query(resolver->channel, buf_string(&name), DNS_CLASS_INTERNET, entry->type, on_records, entry);
    } else {
        ares_getaddrinfo(resolver->channel, buf_string(&name), NULL, &hints, on_addresses, entry);
    }
}

static void start(struct cached_name *entry)
{
    AUTO_BUF struct buf hosts = { 0 };
    struct address address;

    buf_free(&entry->records.bytes);
    entry->resolution = (struct resolution){ .status = RESOLVED };
    entry->is_sent = true;
    entry->exists = false;
    entry->attempt = 0;
    host_file_read(&entry->resolver->hosts, &hosts);
    for (struct span rest = buf_span(&hosts); settings_next_host(&rest, &entry->name, &address); entry->exists = true)
        if (!entry->type)
            add_address(&entry->resolution, &address);
    if (entry->resolution.count)
        conclude(entry, 0);
    else
        send_attempt(entry);
    arm_timer(entry->resolver);
}

static void start_those_that_wait(struct resolver *resolver)
{
    event_del(resolver->files_timer);
    for (size_t i = 0; i < LIMIT_LOOKUPS && resolver->entries[i]; i++)
        if (resolver->entries[i]->is_pending && !resolver->entries[i]->is_sent)
            start(resolver->entries[i]);
}

static void on_keeper_silent(evutil_socket_t fd, short what, void *context)
{
    struct resolver *resolver = context;

    (void)fd, (void)what;
    give_up_on(&resolver->resolv_conf);
    give_up_on(&resolver->hosts);
    start_those_that_wait(resolver);
}

static int set_servers(struct resolver *resolver, bool with_interfaces)
{
    AUTO_BUF struct buf list = { 0 };

    FOR_EACH (const struct dns_server, server, resolver->settings.servers, resolver->settings.server_count)
        if (with_interfaces || !server->interface[0])
            buf_printf(&list, "%s%s%s%s", buf_len(&list) ? "," : "", address_text(&server->address).text,
                       server->interface[0] ? "%" : "", server->interface);
    return list.failed ? ARES_ENOMEM : ares_set_servers_csv(resolver->channel, buf_string(&list));
}

static void read_settings(struct resolver *resolver)
{
    AUTO_BUF struct buf text = { 0 };

    host_file_read(&resolver->resolv_conf, &text);
    settings_free(&resolver->settings);
    settings_parse(buf_span(&text), &resolver->settings);
}

void resolver_take_file(struct resolver *resolver, enum gateway_file which, int fd)
{
    struct host_file *file = which == FILE_HOSTS ? &resolver->hosts : &resolver->resolv_conf;

    if (fd < 0 && S_ISREG(file->seen.st_mode)) { /* the file exists, so the failure to open it may pass */
        give_up_on(file);
    } else {
        fd_close(&file->fd);
        file->fd = fd;
        file->is_awaited = false;
    }
    if (which == FILE_RESOLV_CONF) {
        /* Cancel the queries to the old servers. start_those_that_wait() sends them again. */
        resolver->is_changing_servers = true;
        ares_cancel(resolver->channel);
        resolver->is_changing_servers = false;
        read_settings(resolver);
        /* An old c-ares rejects a server with an %interface suffix, so retry without such servers. */
        if (set_servers(resolver, true) != ARES_SUCCESS)
            set_servers(resolver, false);
    }
    for (size_t i = 0; i < LIMIT_LOOKUPS && resolver->entries[i]; i++)
        resolver->entries[i]->expiry_ms = 0;
    if (!resolver->resolv_conf.is_awaited && !resolver->hosts.is_awaited)
        start_those_that_wait(resolver);
}

int resolver_new(struct event_base *base, struct resolver **out, struct error *error)
{
    AUTO_FREE struct resolver *resolver = calloc(1, sizeof(*resolver));
    struct ares_options options = {
        .flags = ARES_FLAG_NOALIASES | ARES_FLAG_NOSEARCH,
        .timeout = FIRST_TRY_MS,
        .tries = TRIES,
        .lookups = (char[]){ "b" },
        .sock_state_cb = on_socket_state,
        .sock_state_cb_data = resolver,
    };

    if (!resolver)
        return error_memory(error);
    resolver->base = base;
    /* Open the files before c-ares reads its servers, so that a change in between is noticed. */
    resolver->resolv_conf = host_file_open(FILE_RESOLV_CONF, PATH_OF_RESOLV_CONF);
    resolver->hosts = host_file_open(FILE_HOSTS, PATH_OF_HOSTS);
    int status = ares_init_options(&resolver->channel, &options,
                                   ARES_OPT_FLAGS | ARES_OPT_TIMEOUTMS | ARES_OPT_TRIES | ARES_OPT_LOOKUPS |
                                       ARES_OPT_DOMAINS | ARES_OPT_SOCK_STATE_CB);
    if (status != ARES_SUCCESS)
        return error_refuse(error, "cannot set up name resolution (%s); check /etc/resolv.conf", ares_strerror(status));
    if (!(resolver->timer = evtimer_new(base, on_event, resolver)) ||
        !(resolver->files_timer = evtimer_new(base, on_keeper_silent, resolver)))
        return error_memory(error);
    read_settings(resolver);
    *out = TAKE(resolver);
    return 0;
}

/* Returns the name's cache entry, else an unused one, else the one nearest to expiry; NULL if all are pending. */
static struct cached_name *find_entry(struct resolver *resolver, const struct name *name, uint16_t type,
                                      bool skips_search_list)
{
    struct cached_name *spare = NULL;

    for (size_t i = 0; i < LIMIT_LOOKUPS; i++) {
        struct cached_name *entry = resolver->entries[i];

        if (!entry)
            return resolver->entries[i] = calloc(1, sizeof(*entry));
        if (entry->type == type && entry->skips_search_list == skips_search_list && name_equal(&entry->name, name))
            return entry;
        if (!entry->is_pending && (!spare || entry->expiry_ms < spare->expiry_ms))
            spare = entry;
    }
    if (spare)
        spare->expiry_ms = 0;
    return spare;
}

void resolver_ask(struct resolver *resolver, const struct name *name, uint16_t type, struct resolver_wait *wait)
{
    struct cached_name *entry = find_entry(resolver, name, type, wait->skips_search_list);

    ask_if_changed(resolver, &resolver->resolv_conf);
    ask_if_changed(resolver, &resolver->hosts);

    bool awaits_files = resolver->resolv_conf.is_awaited || resolver->hosts.is_awaited;
    if (!entry || (!entry->is_pending && !awaits_files && clock_now_ms() < entry->expiry_ms)) {
        struct resolution known = entry ? entry->resolution : (struct resolution){ .status = RESOLVED_BUSY };

        wait->done(wait->context, &known);
        return;
    }
    LIST_INSERT_HEAD(&entry->waits, wait, entry);
    wait->is_waiting = true;
    if (entry->is_pending)
        return;
    entry->resolver = resolver;
    entry->name = *name;
    entry->type = type;
    entry->skips_search_list = wait->skips_search_list;
    entry->is_pending = true;
    if (!awaits_files)
        start(entry);
}
