/*
 * Writes certificates as the database in which NSS, and so Chromium, looks for trusted roots: an SQLite file with one
 * table of PKCS #11 objects. Loading SQLite or NSS would take longer than a sandbox's whole start, so the few pages
 * are written here. The file is only ever read.
 */
#pragma once

#include "base/buf.h"

/* Appends the file. A certificate that is malformed, or larger than a page, is left out. */
void nss_store_write(struct span pem, struct buf *out);
