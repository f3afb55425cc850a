/* `hushbox serve`: what it checks before it listens, and how it ends. */
#include "cli/arguments.h"
#include "cli/print.h"
#include "cli/services.h"
#include "serve/http.h"

#include <netdb.h>
#include <netinet/in.h>
#include <signal.h>
#include <sys/stat.h>

#define DEFAULT_RATE 100
#define WATCHDOG_INTERVAL_MS 250

static void tell(enum hushbox_event_kind kind, const char *message)
{
    say(&(struct hushbox_event){ kind, message });
}

static bool is_loopback(const struct sockaddr *address)
{
    if (address->sa_family == AF_INET)
        return ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&((const struct sockaddr_in6 *)address)->sin6_addr);
}

static struct addrinfo *parse_address(const char *text)
{
    const struct addrinfo hints = { .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV, .ai_socktype = SOCK_STREAM };
    const char *colon = text ? strrchr(text, ':') : NULL;
    struct addrinfo *found = NULL;
    char host[64];

    if (!colon || !colon[1] || strtoul(colon + 1, NULL, 10) > UINT16_MAX)
        return NULL;

    int brackets = text[0] == '[' && colon - text > 1 && colon[-1] == ']';
    snprintf(host, sizeof(host), "%.*s", (int)(colon - text) - 2 * brackets, text + brackets);
    return getaddrinfo(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, colon + 1, &hints, &found) == 0 ? found
                                                                                                            : NULL;
}

static int listen_at(struct invocation *invocation, bool is_private)
{
    struct addrinfo *at = parse_address(argument_of(invocation, "listen"));
    int on = 1, fd = -1, r = 0;

    if (!at)
        return service_fail(&invocation->error, -EINVAL,
                            "--listen takes ADDRESS:PORT, as in 127.0.0.1:8080 or [::1]:8080");
    if (!is_private && !is_loopback(at->ai_addr))
        r = service_fail(&invocation->error, -EINVAL,
                         "off loopback, tokens and secrets would travel in the clear; add --tls-cert and "
                         "--tls-key, or --behind-tls-proxy if a proxy provides TLS");
    else if ((fd = socket(at->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0)) < 0 ||
             setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) < 0 ||
             bind(fd, at->ai_addr, at->ai_addrlen) < 0 || listen(fd, SOMAXCONN) < 0)
        r = service_fail(&invocation->error, -errno, "cannot listen there: %s; give --listen another address or port",
                         strerror(errno));
    freeaddrinfo(at);
    return r < 0 ? r : fd;
}

static void announce(int fd, bool has_tls)
{
    struct sockaddr_storage at = { 0 };
    socklen_t len = sizeof(at);
    char host[NI_MAXHOST] = "", port[NI_MAXSERV] = "", line[NI_MAXHOST + 64];

    if (getsockname(fd, (struct sockaddr *)&at, &len) == 0)
        getnameinfo((struct sockaddr *)&at, len, host, sizeof(host), port, sizeof(port),
                    NI_NUMERICHOST | NI_NUMERICSERV);
    snprintf(line, sizeof(line), "listening on http%s://%s%s%s:%s", has_tls ? "s" : "",
             at.ss_family == AF_INET6 ? "[" : "", host, at.ss_family == AF_INET6 ? "]" : "", port);
    tell(HUSHBOX_EVENT_NOTICE, line);
}

static int read_pem(struct invocation *invocation, const char *flag, char **out)
{
    const char *path = argument_of(invocation, flag);
    FILE *file = path ? fopen(path, "re") : NULL;
    size_t size = 0;
    bool is_read = file && getdelim(out, &size, '\0', file) > 0;

    if (file)
        fclose(file);
    return !path || is_read
               ? 0
               : service_fail(&invocation->error, -EINVAL, "cannot read --%s; name a PEM file that you can read", flag);
}

/* A guest without an image sees the host's system folders, where tokens and keys are often kept. */
static int hide(struct invocation *invocation, const char *flag)
{
    const char *path = argument_of(invocation, flag);
    char *real = path ? realpath(path, NULL) : NULL;
    struct stat status;
    int r = real && stat(real, &status) == 0 && S_ISREG(status.st_mode)
                ? hushbox_spec_set(invocation->spec, "hide", real, &invocation->error)
                : 0;

    free(real);
    return r;
}

static int start_grant(struct invocation *invocation, struct api_server *server)
{
    const struct hushbox_spec *grant = invocation->spec;
    int r;

    if ((r = hide(invocation, "tokens")) < 0 || (r = hide(invocation, "tls-key")) < 0 ||
        (r = service_start(invocation, HUSHBOX_NO_DEFAULT_WORKSPACE, &server->service)) < 0)
        return r;
    if (!hushbox_spec_get(grant, "memory"))
        tell(HUSHBOX_EVENT_WARNING, "memory is uncapped, so one sandbox can take all of the host's; add --memory SIZE");
    if (!hushbox_spec_get(grant, "ttl"))
        tell(HUSHBOX_EVENT_WARNING, "time is uncapped, so a sandbox can run for ever; add --ttl TIME");
    return 0;
}

static int start(struct invocation *invocation, struct api_server *server)
{
    static char *certificates, *key;
    const char *tokens = argument_of(invocation, "tokens");
    int r, fd;

    server->rate = DEFAULT_RATE;
    if (!tokens)
        return service_fail(&invocation->error, -EINVAL,
                            "it does not serve without tokens; add --tokens FILE, with lines of TENANT=TOKEN");
    if (!argument_of(invocation, "tls-cert") != !argument_of(invocation, "tls-key"))
        return service_fail(&invocation->error, -EINVAL, "--tls-cert and --tls-key go together; give both");
    if ((r = service_number(invocation, "rate", &server->rate)) < 0 ||
        (r = read_pem(invocation, "tls-cert", &certificates)) < 0 || (r = read_pem(invocation, "tls-key", &key)) < 0 ||
        (r = accounts_load(server, tokens, &invocation->error)) < 0 ||
        (r = fd = listen_at(invocation, key || argument_of(invocation, "behind-tls-proxy"))) < 0 ||
        (r = start_grant(invocation, server)) < 0)
        return r;
    if (!http_start(server, fd, certificates, key))
        return service_fail(&invocation->error, -EINVAL, "%s",
                            key ? "cannot use --tls-cert with --tls-key; give PEM files that belong together, "
                                  "with no passphrase"
                                : "cannot start the server; the host may be short of memory");
    announce(fd, key);
    return 0;
}

int service_http(struct invocation *invocation)
{
    static struct api_server server;
    const struct timespec interval = { .tv_nsec = WATCHDOG_INTERVAL_MS * 1000000L };
    sigset_t ending;

    sigemptyset(&ending);
    sigaddset(&ending, SIGINT);
    sigaddset(&ending, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &ending, NULL);

    int r = start(invocation, &server);
    if (r < 0)
        return finish(invocation, r);
    while (sigtimedwait(&ending, NULL, &interval) < 0)
        http_cut_overdue();
    /* Sandboxes go on without us, and the store survives an exit at any moment. */
    _exit(EXIT_SUCCESS);
}
