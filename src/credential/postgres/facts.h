/* The part and the facts of a Postgres secret, which kind.c makes and the gateway reads. */
#pragma once

#define POSTGRES_PART_PASSWORD "password"

/* Only a connection string has facts. It may also have one for each of POSTGRES_GUARDED_SETTINGS, by that name. */
#define POSTGRES_FACT_USER "user"
#define POSTGRES_FACT_DATABASE "dbname"
#define POSTGRES_FACT_OPTIONS "options"
#define POSTGRES_FACT_NEEDS_TLS "needs-tls"
#define POSTGRES_FACT_NEEDS_BINDING "needs-binding"

/* The settings of a login that change who it is, or that poolers and hosted services choose a server by. */
#define POSTGRES_GUARDED_SETTINGS "replication role session_authorization cluster endpoint project reference"
