#include "gateway/dns/settings.h"

#define NDOTS_MAX 15

static struct span next_line(struct span *text)
{
    struct span line = span_next(text, '\n');

    span_eat(&line, BYTE_ORDER_MARK);
    return span_until(line, "#;");
}

static struct span next_word(struct span *line)
{
    *line = span_trim(*line);
    return span_take_until(line, " \t");
}

static void add_server(struct dns_settings *settings, struct span word)
{
    struct dns_server server = { 0 };
    struct span address = span_next(&word, '%');

    if (word.len && !span_is_word(word, "-_."))
        return;
    if (settings->server_count < SETTINGS_MAX_SERVERS && address_parse(address, &server.address) &&
        span_copy(word, server.interface, sizeof(server.interface)))
        settings->servers[settings->server_count++] = server;
}

static void set_domains(struct dns_settings *settings, struct span line)
{
    struct name domain;

    buf_clear(&settings->domains);
    for (size_t count = 0; line.len && count < SETTINGS_MAX_DOMAINS; count++)
        if (name_parse(next_word(&line), &domain))
            buf_printf(&settings->domains, "%s ", domain.text);
}

static void set_options(struct dns_settings *settings, struct span line)
{
    while (line.len) {
        struct span option = next_word(&line);
        uint64_t ndots;

        if (span_eat(&option, "ndots:") && span_to_number(option, UINT32_MAX, &ndots))
            settings->ndots = MIN(ndots, NDOTS_MAX);
    }
}

void settings_parse(struct span resolv_conf, struct dns_settings *out)
{
    out->ndots = 1;
    while (resolv_conf.len) {
        struct span line = next_line(&resolv_conf), keyword = next_word(&line);

        if (span_is_nocase(keyword, "nameserver"))
            add_server(out, next_word(&line));
        else if (span_among_nocase(keyword, "search domain"))
            set_domains(out, line);
        else if (span_is_nocase(keyword, "options"))
            set_options(out, line);
    }
    if (out->server_count == 0)
        add_server(out, SPAN("127.0.0.1"));
}

void settings_free(struct dns_settings *settings)
{
    buf_free(&settings->domains);
    *settings = (struct dns_settings){ 0 };
}

bool settings_search(const struct dns_settings *settings, const struct name *name, size_t attempt, struct buf *out)
{
    struct span domains = buf_span(&settings->domains);
    size_t dots = 0;

    for (const char *at = name->text; *at; at++)
        dots += *at == '.';

    bool is_first = dots >= settings->ndots;
    buf_printf(out, "%s.", name->text);
    if (is_first && attempt-- == 0)
        return true;
    FOR_EACH_PART (domain, domains, ' ') {
        if (buf_len(out) + domain.len <= NAME_MAX_BYTES && attempt-- == 0) {
            buf_printf(out, "%.*s.", SPAN_ARG(domain));
            return true;
        }
    }
    return !is_first && attempt == 0;
}

bool settings_next_host(struct span *hosts, const struct name *name, struct address *out)
{
    struct span wanted = span_of(name->text);

    while (hosts->len) {
        struct span line = next_line(hosts), address = next_word(&line);

        while (line.len) {
            struct span word = span_without_suffix(next_word(&line), ".");

            if (span_equal_nocase(word, wanted) && address_parse(address, out))
                return true;
        }
    }
    return false;
}
