/* Tells from a connection's first bytes what it speaks and, for TLS, whom it asks for. */
#pragma once

#include "gateway/protocol.h"

#define HELLO_PROTOCOLS_BYTES 128

struct hello {
    struct name server_name; /* empty if there is none, or it is an address */
    bool offers_http1, offers_http2;
    char protocols[HELLO_PROTOCOLS_BYTES]; /* as ALPN writes them; those that fit */
    size_t protocols_len;
};

/* On a web port, any word is taken for the start of a method; elsewhere only the usual ones are. */
enum sniffed sniff(struct span bytes, bool is_web_port, struct hello *hello);
/* For a client that has ended after bytes that were too little. Never SNIFFED_TOO_LITTLE. */
enum sniffed sniff_unfinished(struct span bytes, bool is_web_port, struct hello *hello);

/* For the rows of protocol.c. */
enum protocol_match sniff_tls(const struct first_bytes *first);
enum protocol_match sniff_broken_tls(const struct first_bytes *first);
enum protocol_match sniff_http2(const struct first_bytes *first);
enum protocol_match sniff_http1(const struct first_bytes *first);
enum protocol_match sniff_ssh(const struct first_bytes *first);
enum protocol_match sniff_anything(const struct first_bytes *first);
bool sniff_http2_greeting(struct span bytes);

/* A guest can send a request so that it does not look like one at first, and a server may still obey it. */

#define REASON_DISGUISED "it turned out to be HTTP or TLS after it had begun as something else, so it was cut"

/* Zeroed, it is at the start of a connection. */
struct first_line {
    char start[8], end[8]; /* the first leaves out blanks */
    size_t start_len;
    bool is_over;
};

/* Takes a client's next bytes, and returns whether its first line has turned out to be that of a request. */
bool sniff_first_line(struct first_line *line, struct span bytes);

#define SNIFF_ANSWER_BYTES 6
/* Whether a server's first bytes are those of HTTP/1 or TLS. */
bool sniff_answer_is_web(struct span bytes);
