/* What the keeper, the backends and the agent agree on so that a guest's clients trust the sandbox's CA. */
#pragma once

#include "proto/channel.h"

/* The variables that name GUEST_FILE_BUNDLE, and those that name GUEST_FILE_CA as they only add to built-in roots. */
#define TRUST_BUNDLE_VARIABLES \
    "SSL_CERT_FILE CURL_CA_BUNDLE REQUESTS_CA_BUNDLE PIP_CERT GIT_SSL_CAINFO CARGO_HTTP_CAINFO NPM_CONFIG_CAFILE " \
    "AWS_CA_BUNDLE NIX_SSL_CERT_FILE GRPC_DEFAULT_SSL_ROOTS_FILE_PATH HTTPLIB2_CA_CERTS " \
    "CLOUDSDK_CORE_CUSTOM_CA_CERTS_FILE"
#define TRUST_CA_VARIABLES "NODE_EXTRA_CA_CERTS DENO_CERT"

/* The trust stores below a Java runtime's folder. The second path is Java 8's. */
#define TRUST_JAVA_STORES "lib/security/cacerts jre/lib/security/cacerts"

/* The guest's paths that show the caller's own folders, each ended by a NUL. Only a sandbox with a CA has this file. */
#define GUEST_FILE_SHARED_PATHS "shared-paths"
/* For each --login, two blobs: a path, which may be relative to the home folder, and the text for the file there. */
#define GUEST_FILE_LOGINS "logins"
/* GUEST_FILE_CA as an NSS database. NSS fixes the name. */
#define GUEST_FILE_NSS_TRUST "cert9.db"

/* NSS's folders below a home. Chromium uses the old one if it exists; otherwise new versions use the new one. */
#define NSS_OLD_FOLDER ".pki/nssdb"
#define NSS_NEW_FOLDER ".local/share/pki/nssdb"
/* A file in either NSS folder. NSS opens each module listed in it beside its own database, and skips a missing one. */
#define NSS_MODULES_FILE "pkcs11.txt"
#define NSS_MODULE \
    "library=libsoftokn3.so\nname=hushbox\n" \
    "parameters=configdir='sql:" GUEST_FILES_PATH "' tokenDescription='hushbox' flags=readOnly,noKeyDB,noModDB\n\n"
