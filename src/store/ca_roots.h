/* The certificates that the host trusts. */
#pragma once

#include "spec/spec.h"

#define ROOTS_MAX_BYTES (4 * MIB)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"

/* A zeroed struct is empty. Both buffers hold only certificates, in PEM, whatever else was in their files. */
struct roots {
    struct buf all;
    struct buf added; /* for clients with roots of their own: those of --upstream-ca; with --passthrough, all */
};

/*
 * Reads the caller's SSL_CERT_FILE, else the system's bundle, and then each --upstream-ca. A planted CA would let a
 * false server have a secret, so a caller's file that a guest could have changed is refused, as a config file is.
 */
int roots_read(const struct spec *spec, struct roots *out, struct error *error);
/* Before a guest starts: if guests can write SSL_CERT_FILE, records its content unless known, and returns 1; else 0. */
int roots_note_callers_file(const struct spec *spec, struct error *error);
void roots_free(struct roots *roots);

/* Takes the next certificate off PEM text, or is empty at the end. `der`, unless NULL, is set to the decoded bytes. */
struct span roots_next(struct span *pem, struct buf *der);
void roots_add_pem(struct buf *pem, struct span der);
