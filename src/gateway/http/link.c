#include "gateway/http/link.h"

#include "base/fd.h"

#include <netinet/tcp.h>
#include <openssl/err.h>

#define RECORD_BYTES (16 * KIB)
#define READ_AHEAD_BYTES (48 * KIB)

#define BULK_AFTER_BYTES (4 * MIB)
#define BULK_MAX_LINKS 4

static size_t bulk_count;

bool link_init(struct link *link, struct event_base *base, int fd, SSL *ssl, event_callback_fn on_ready, void *context)
{
    /* A handshake may have read past its own end. */
    *link = (struct link){ .fd = fd, .ssl = ssl, .may_read = true };
    link->readable = event_new(base, fd, EV_READ | EV_PERSIST, on_ready, context);
    link->writable = event_new(base, fd, EV_WRITE | EV_PERSIST, on_ready, context);
    return link->readable && link->writable;
}

void link_free(struct link *link)
{
    event_drop(&link->readable);
    event_drop(&link->writable);
    SSL_free(TAKE(link->ssl));
    bulk_count -= link->reads_bulk;
    link->reads_bulk = false;
    buf_free(&link->in);
    buf_free(&link->out);
}

void link_notice(struct link *link, short what)
{
    /* Under TLS, a read may have been waiting to write. */
    link->may_read = true;
    if (what & EV_WRITE)
        link->is_write_blocked = false;
}

static bool wants_input(const struct link *link)
{
    return !link->input_end &&
           (link->is_starved ||
            buf_len(&link->in) < (link->reads_bulk ? LINK_BULK_BYTES - RECORD_BYTES : READ_AHEAD_BYTES));
}

bool link_may_read(const struct link *link)
{
    return link->may_read && wants_input(link);
}

/*
 * Each read of a socket makes the kernel acknowledge, and perhaps wake the sender, so a large transfer is read in large
 * pieces. Not by OpenSSL's own read-ahead, which moves all that it holds for each record.
 */
static void begin_bulk(struct link *link)
{
    BIO *socket = SSL_get_rbio(link->ssl), *buffer = BIO_new(BIO_f_buffer());

    if (!buffer || BIO_set_read_buffer_size(buffer, LINK_BULK_BYTES) <= 0 || !BIO_up_ref(socket)) {
        BIO_free(buffer);
        return;
    }
    SSL_set0_rbio(link->ssl, BIO_push(buffer, socket));
    SSL_set_read_ahead(link->ssl, 0);
    link->reads_bulk = true;
    bulk_count++;
}

static bool has_pending(const struct link *link)
{
    return link->ssl && (SSL_has_pending(link->ssl) || (link->reads_bulk && BIO_pending(SSL_get_rbio(link->ssl))));
}

static size_t read_tls(struct link *link, char *room)
{
    size_t len = 0;

    if (SSL_read_ex(link->ssl, room, RECORD_BYTES, &len))
        return len;
    switch (SSL_get_error(link->ssl, 0)) {
    case SSL_ERROR_WANT_READ:
        break;
    case SSL_ERROR_WANT_WRITE:
        link->is_write_blocked = true;
        break;
    case SSL_ERROR_ZERO_RETURN:
        link->input_end = BIO_eof(SSL_get_rbio(link->ssl)) ? LINK_DROPPED : LINK_CLOSED;
        break;
    default:
        link->input_end = LINK_RESET;
        link->is_deaf = true;
    }
    ERR_clear_error();
    return 0;
}

static size_t read_plain(struct link *link, char *room)
{
    ssize_t n = read(link->fd, room, RECORD_BYTES);

    if (n == 0 || (n < 0 && !errno_is_transient(errno)))
        link->input_end = n == 0 ? LINK_CLOSED : LINK_RESET;
    return (size_t)MAX(n, 0);
}

bool link_read(struct link *link)
{
    bool changed = false;

    while (link_may_read(link)) {
        if (buf_len(&link->in) == 0)
            buf_clear(&link->in);

        char *room = buf_reserve(&link->in, RECORD_BYTES);
        if (!room) {
            link->input_end = LINK_RESET;
            return true;
        }
        size_t len = (link->ssl ? read_tls : read_plain)(link, room);
        buf_commit(&link->in, len);
        link->read_bytes += len;
        if (link->may_read_bulk && link->read_bytes > BULK_AFTER_BYTES && link->ssl && !link->reads_bulk &&
            bulk_count < BULK_MAX_LINKS)
            begin_bulk(link);
        if (link->was_reset && link->input_end && !(link->ssl && link->input_end == LINK_CLOSED))
            link->input_end = LINK_RESET;
        /* After a short read, trying again would mostly cost a system call for nothing. */
        link->may_read = len >= RECORD_BYTES / 2 || (len && has_pending(link));
        link->is_starved &= len == 0;
        changed |= len || link->input_end;
    }
    return changed;
}

static void note_write_failure(struct link *link, bool is_transient)
{
    link->is_write_blocked = is_transient;
    link->is_deaf |= !is_transient;
    link->was_reset |= !is_transient && errno == ECONNRESET;
    ERR_clear_error();
}

static size_t write_some(struct link *link)
{
    size_t len = 0;

    if (link->ssl) {
        if (!SSL_write_ex(link->ssl, buf_string(&link->out), buf_len(&link->out), &len))
            note_write_failure(link, SSL_get_error(link->ssl, 0) == SSL_ERROR_WANT_WRITE);
        return len;
    }
    ssize_t n = write(link->fd, buf_string(&link->out), buf_len(&link->out));
    if (n < 0)
        note_write_failure(link, errno_is_transient(errno));
    return (size_t)MAX(n, 0);
}

static void end_output(struct link *link)
{
    if (link->ssl && link->output_end == LINK_CLOSED && !link->is_deaf && SSL_shutdown(link->ssl) < 0)
        note_write_failure(link, SSL_get_error(link->ssl, -1) == SSL_ERROR_WANT_WRITE);
    if (link->is_write_blocked)
        return;
    if (link->output_end != LINK_RESET)
        shutdown(link->fd, SHUT_WR);
    link->output_is_over = true;
}

/* OpenSSL writes each record by itself. Corked, they cross the network stack together, and wake the peer once. */
static void cork(const struct link *link, int is_on)
{
    setsockopt(link->fd, IPPROTO_TCP, TCP_CORK, &is_on, sizeof(is_on));
}

bool link_write(struct link *link, uint64_t *count)
{
    size_t before = buf_len(&link->out);
    bool has_many_records = link->ssl && before > RECORD_BYTES && !link->is_write_blocked;

    /* Part of a message is missing, so none of it may go out. */
    link->is_deaf |= link->out.failed;
    if (has_many_records)
        cork(link, true);
    while (buf_len(&link->out) && !link->is_write_blocked && !link->is_deaf && !link->output_is_over) {
        size_t len = write_some(link);

        buf_consume(&link->out, len);
        *count += len;
    }
    if (has_many_records)
        cork(link, false);
    if (link->is_deaf || link->output_is_over || buf_len(&link->out) == 0)
        buf_clear(&link->out);
    link->is_write_blocked &= !link->is_deaf;
    if (link->output_end && !link->output_is_over && buf_len(&link->out) == 0 && !link->is_write_blocked)
        end_output(link);
    return buf_len(&link->out) != before;
}

static void shrink(struct buf *buf, bool is_bulk)
{
    if (buf_len(buf) == 0 && buf->capacity > 4 * (is_bulk ? LINK_BULK_BYTES : LINK_FULL_BYTES))
        buf_free(buf);
}

void link_watch(struct link *link)
{
    event_want(link->readable, wants_input(link));
    event_want(link->writable, link->is_write_blocked);
    shrink(&link->in, link->reads_bulk);
    shrink(&link->out, link->writes_bulk);
}
