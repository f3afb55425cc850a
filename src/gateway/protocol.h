/*
 * The protocols that the gateway tells apart: how each is recognised, what may pass, and who takes the connection.
 * A new one is a row of PROTOCOL_ROWS, and a folder that defines its struct protocol.
 */
#pragma once

#include "gateway/dial.h"

/* In the order in which they are tried. The last matches anything. */
#define PROTOCOL_ROWS(ROW) \
    ROW(POSTGRES, postgres_protocol) \
    ROW(POSTGRES_IN_TLS, postgres_tls_protocol) \
    ROW(TLS, tls_protocol) \
    ROW(BROKEN_TLS, broken_tls_protocol) \
    ROW(HTTP2, http2_protocol) \
    ROW(HTTP1, http1_protocol) \
    ROW(SSH, ssh_protocol) \
    ROW(OTHER, other_protocol)

#define PROTOCOL_ID(id, row) SNIFFED_##id,
enum sniffed {
    PROTOCOL_ROWS(PROTOCOL_ID) SNIFFED_TOO_LITTLE
};

enum protocol_match {
    MATCH_NO,
    MATCH_MAYBE, /* more bytes will tell */
    MATCH_YES,
};

#define HELLO_PROTOCOLS_BYTES 128

struct hello {
    struct name server_name; /* empty if there is none, or it is an address */
    bool offers_http1, offers_http2;
    char protocols[HELLO_PROTOCOLS_BYTES]; /* as ALPN writes them; those that fit */
    size_t protocols_len;
};

/* What a client has sent so far. */
struct first_bytes {
    struct span bytes;
    bool is_web_port;
    struct hello *hello;                 /* filled in by match_tls() */
    const struct connection *connection; /* for a protocol that is read only at some destinations; may be NULL */
};

struct protocol {
    enum protocol_match (*match)(const struct first_bytes *first);
    bool is_not_web; /* the connection is neither HTTP nor TLS, so HTTP's rules have nothing to read in it */
    enum dial_purpose dial_purpose;

    /*
     * Before the server is dialled: settles the connection's name and decision, and returns why it cannot pass, or
     * NULL. Without this function nothing is recorded for the connection, and `engine` judges and records each request.
     */
    const char *(*judge)(struct connection *connection, const struct hello *hello);
    /* Takes over a connection that has both its sockets. Without this function, `engine` does. */
    void (*start)(struct connection *connection, const struct hello *hello);

    /* Set if the gateway reads the protocol, in the clear or inside TLS. The engine enforces the connection's rules. */
    const struct engine *engine;
    const char *alpn; /* its name in a TLS handshake */
    /* Recognises the server's first bytes. Set only for a protocol whose server may speak before its client. */
    bool (*is_greeting)(struct span bytes);
};

#define PROTOCOL_DECLARE(id, row) extern const struct protocol row;
PROTOCOL_ROWS(PROTOCOL_DECLARE)

/* Indexed by enum sniffed, with NULL for SNIFFED_TOO_LITTLE. */
extern const struct protocol *const protocol_table[];

/* On a web port, any word is taken for the start of a method; elsewhere only the usual ones are. */
enum sniffed sniff(struct span bytes, bool is_web_port, struct hello *hello);
/* As sniff(), for a connection's very first bytes. Returns SNIFFED_TOO_LITTLE only with `may_get_more`. */
enum sniffed sniff_connection(const struct connection *connection, struct span bytes, bool may_get_more,
                              struct hello *hello);

/* Both return NULL if no protocol matches. */
const struct protocol *protocol_by_alpn(struct span name);
const struct protocol *protocol_by_greeting(struct span bytes);
/* The engine for a terminated connection. `protocol` may be NULL. Returns NULL if the connection may be relayed. */
const struct engine *protocol_choose_engine(const struct protocol *protocol, const struct connection *connection);

/* The decision for the connection's address alone, as if no name were known. */
struct decision protocol_decide_by_address(const struct connection *connection);
bool protocol_is_web_port(const struct connection *connection);

/* A guest can send a request so that it does not look like one at first, and a server may still obey it. */

#define REASON_DISGUISED "it turned out to be HTTP or TLS after it had begun as something else, so it was cut"

/* The state of sniff_first_line(). Zero it at the start of a connection. */
struct first_line {
    char start[12], end[8]; /* the line's first bytes, without blanks, and its latest bytes */
    size_t start_len;
    bool is_over;
    bool names_http; /* it has "HTTP/", with any version or none */
};

/* Takes a client's next bytes, and returns whether its first line has turned out to be that of a request. */
bool sniff_first_line(struct first_line *line, struct span bytes);

#define SNIFF_ANSWER_BYTES 6
/* Whether a server's first bytes are those of HTTP/1 or TLS. */
bool sniff_answer_is_web(struct span bytes);
