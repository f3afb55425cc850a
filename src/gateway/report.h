/*
 * All that the gateway reports: lines for the caller's stderr, the audit file, and learned rules. No report has
 * anything that a server sent. Of a request, a report has only what the guest wrote, before any swap.
 */
#pragma once

#include "gateway/connection.h"

struct record {
    const char *event; /* dns, connect, udp, request or misuse */
    const struct query *query;
    struct decision decision;
    const char *reason;         /* for a refusal that is not the policy's own; it makes the record a denial */
    const struct strv *secrets; /* names; may be NULL */
    bool reason_advises_rule;   /* `reason` ends by telling the user to add a rule */
};

/* Takes over `audit_fd`, which may be -1. */
struct report *report_new(struct event_base *base, int audit_fd);
/* Asks the keeper to open a file, which the confined gateway cannot. */
void report_ask_for(enum gateway_file which);
/* Takes the keeper's answer: `fd` to take over or -1, and a negative `failure` if the path has no usable file. */
void report_take_audit_file(struct gateway *gateway, int fd, int failure);

/* Reports a decision. Returns whether to go ahead: false for a denial, or if a required audit line is lost. */
bool report_decision(struct gateway *gateway, const struct record *record);
struct hook_fact;
/* Only audits, with further fields. The record is a denial if it has a `reason`. Returns false if the line is lost. */
bool report_facts(struct gateway *gateway, const struct record *record, const struct hook_fact *facts, size_t count);
/* Adds the text of a denial. Returns whether the text ends by telling the user to add a rule. */
bool report_explain(const struct record *record, struct buf *out);

/* The first two report that something which the policy allows did not work. */
PRINTF(3) void report_failure(struct gateway *gateway, const struct query *query, const char *format, ...);
PRINTF(2) void report_connection_failure(const struct connection *connection, const char *format, ...);
PRINTF(2) void report_limit(struct gateway *gateway, const char *format, ...);
void report_no_memory(struct gateway *gateway);
void report_no_descriptors(struct gateway *gateway);
/* A line for the user, which is said only once. */
PRINTF(2) void report_notice(struct gateway *gateway, const char *format, ...);
/* Forgets which notices were said, so that the next command gets them again. */
void report_repeat(struct gateway *gateway);
void report_close(const struct connection *connection);

/* Both tell the keeper and exit. report_fatal() makes the keeper end the sandbox. */
_Noreturn void report_fatal(const char *text);
_Noreturn void report_finish(struct gateway *gateway);
