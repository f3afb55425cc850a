/* The certificates that the host trusts. */
#pragma once

#include "spec/spec.h"

#define ROOTS_MAX_BYTES (4 * MIB)
#define PEM_BEGIN "-----BEGIN CERTIFICATE-----"

/* Zeroed, it is empty. Both hold nothing but certificates, in PEM, whatever else was in their files. */
struct roots {
    struct buf all;
    struct buf added; /* for clients with roots of their own: those of --upstream-ca; with --passthrough, all */
};

/*
 * The caller's SSL_CERT_FILE, else the system's bundle; then each --upstream-ca. A planted CA would let a false server
 * have a secret, so a file of the caller's that a guest could have changed is refused, as a config file is.
 */
int roots_read(const struct spec *spec, struct roots *out, struct error *error);
/* Before a guest starts: records SSL_CERT_FILE if it is new, and returns 1, where a guest can write it. Otherwise 0. */
int roots_note_callers_file(const struct spec *spec, struct error *error);
void roots_free(struct roots *roots);

/* Takes the next certificate off PEM text. `der`, if given, is replaced by its bytes. Empty at the end. */
struct span roots_next(struct span *pem, struct buf *der);
void roots_add_pem(struct buf *pem, struct span der);
