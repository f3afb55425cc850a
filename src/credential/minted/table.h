/*
 * The credentials that servers have minted in replies, and the placeholders that the guest got for them. There is one
 * table, in the gateway's locked memory, and it ends with the gateway.
 *
 * Each entry is owned by all the secrets that its request carried, since a guest could add one as a decoy. It goes only
 * where all of them may, and ends with any. What a function here returns is valid until the table next changes, so not
 * past the hook that asked.
 */
#pragma once

#include "base/strv.h"

#define LIMIT_MINTED_VALUE_BYTES (16 * KIB)
/* Of values, each rounded up to whole slots. The scrubber's index of a value takes some 70 times its length. */
#define LIMIT_MINTED_TOKENS_BYTES (2 * MIB)
#define LIMIT_MINTED_COOKIES_BYTES (256 * KIB)
/* Of one name and host: so many that the guest has sent back, and as many that it has not. */
#define LIMIT_MINTED_COOKIES_PER_NAME 32

/* Every minted placeholder has this, and no other placeholder does. */
#define MINTED_MARK "hushbox_0"
/* A placeholder is as long as its value, but no shorter than this. */
#define MINTED_PLACEHOLDER_MIN_BYTES 16

enum minted_kind {
    MINTED_TOKEN,
    MINTED_COOKIE,
    MINTED_AWS_SECRET, /* signs, and is never sent */
    MINTED_AWS_SESSION,
};

struct minted {
    enum minted_kind kind;
    const char *owners; /* the names of secrets, separated by spaces */
    struct span label;  /* for AWS, the key's id; for a cookie, its name and host */
    struct span value;
    struct span placeholder; /* the table makes it */
    uint64_t expires;        /* in seconds since 1970, or 0. From then on the entry may make room for another */
    struct span endpoint;    /* the host and the path that gave it out, if that is known */
};

/*
 * Adds a copy, or finds the entry that has the value already. Returns 0, -EMSGSIZE for a value that is empty or too
 * long, -ENOSPC if the table is full, -EAGAIN if the limit on locked memory is lower than the table's, or -ENOMEM.
 */
int minted_add(const struct minted *wanted, const struct minted **out);

bool minted_is_empty(void);
/* Whether it has more than cookies. */
bool minted_has_tokens(void);

/* The entry whose placeholder is all of `text`, or NULL. None of the functions that find sees a revoked entry. */
const struct minted *minted_find(struct span text);
/* Finds the first placeholder in `text`, and sets `at` to where it starts. */
const struct minted *minted_find_in(struct span text, size_t *at);
/*
 * Whether `text` has a placeholder that the table does not know, as after a restart. Anyone can forge one, but the
 * minted stage removes each credential header and cookie that has one, so that the server asks for a new login.
 */
bool minted_has_stale(struct span text);

struct minted_aws_key {
    const char *owners;
    struct span id; /* the guest has the real one */
    struct span secret, secret_placeholder;
    struct span session_token, session_token_placeholder;
};

/* Finds only a key whose owners are all among `bound`. */
bool minted_find_aws_key(struct span id, const struct strv *bound, struct minted_aws_key *out);

/* The guest has sent the entry's placeholder, and the server gets its value. */
void minted_note_use(const struct minted *minted);
/* The entry has been exchanged for another, so it counts as expired. */
void minted_note_spent(const struct minted *minted);
/* The owner's entries are found no more. They are still scrubbed, until their room is needed. */
void minted_revoke(const char *owner);
void minted_forget_all(void);

/* How the table has its values scrubbed. It keeps what `spell` writes for each. */
struct minted_scrubber {
    void (*spell)(struct span from, struct span to, struct buf *spelling);
    int (*lend)(struct span from, struct span spelling);
    void (*take_back)(struct span from);
};

/* Lends all entries, now and as they come, to this scrubber alone. After a failure, the earlier one still has them. */
int minted_lend_to(const struct minted_scrubber *to);
