/* The sandbox's own certificate authority. Its key exists only in this process, and only its guest trusts it. */
#pragma once

#include "base/buf.h"

#include <openssl/x509.h>

struct ca;

struct ca *ca_new(void);
void ca_free(struct ca *ca);
/* The CA's own certificate, in DER. */
struct span ca_certificate(const struct ca *ca);
/* A certificate for a name or an address that is valid at `now`, and its key. Both are borrowed until the next call. */
bool ca_issue(struct ca *ca, const char *host, time_t now, X509 **certificate, EVP_PKEY **key);
