/* Takes the credentials out of a reply into the table, and leaves their placeholders. */
#pragma once

#include "credential/minted/fields.h"
#include "credential/minted/purpose.h"
#include "credential/minted/table.h"
#include "spec/spec.h"

/* What the members of a reply's outermost object have shown so far. */
struct members_seen {
    bool has_oauth_token, has_token, has_clone_token;
    bool has_oauth_detail; /* token_type or expires_in */
    bool has_other;        /* a member that no registry's token comes with */
};

struct capture_job {
    const struct spec *spec;
    const char *owners;
    const struct purpose *purpose;
    struct span endpoint;
    struct members_seen seen; /* of the part of the object that precedes the text */
    bool keeps_length;        /* for JSON whose Content-Length has gone on */

    /* Results. */
    size_t count;
    bool has_refresh_token;
};

void members_seen_add(struct members_seen *seen, const struct field_name *name, bool is_text);
/* Whether those members include one that capture_body() may take. */
bool capture_may_take(const struct purpose *purpose, const struct members_seen *seen);

/* The functions below return why the reply must be refused, or NULL. */

const char *capture_body(struct capture_job *job, struct span body, struct buf *out);
/* For HttpOnly cookies, and OAuth's tokens in a redirect. */
const char *capture_head(struct capture_job *job, struct http_head *reply, const char *host);

/* For trailers and interim responses, in which nothing is captured. */
void capture_drop_cookies(struct http_head *head);

#define REASON_MINTED_NO_MEMORY "the gateway is short of memory"
#define REASON_LASTING_KEY \
    "IAM shows a new key only once, and the sandbox cannot be given it; create the key outside the sandbox"
#define REASON_UNREADABLE_TOKEN "it may have a token in a form that cannot be read; ask for the whole of it, in JSON"
