/* What holds for the SSH parsers on any input, for the unit test and the fuzzer. Each returns whether it does. */
#pragma once

#include "credential/ssh/agent_protocol.h"
#include "credential/ssh/client_config.h"
#include "credential/ssh/facts.h"
#include "credential/ssh/host_pattern.h"
#include "credential/ssh/judge.h"
#include "credential/ssh/known_hosts.h"

#include <fnmatch.h>

/* The input is a pattern, a space and a name. */
static inline bool pattern_agrees_with_libc(struct span input)
{
    char pattern[32], name[64];

    if (!span_is_word(input, "*?. ") || !span_copy(span_next(&input, ' '), pattern, sizeof(pattern)) ||
        !span_copy(input, name, sizeof(name)))
        return true;
    return host_pattern_matches(span_of(pattern), input) == (fnmatch(pattern, name, FNM_CASEFOLD) == 0);
}

/* No bytes are both a login and a file's signature, or one option would give what the other does. */
static inline bool data_has_one_meaning(struct span input)
{
    struct ssh_login login;
    struct span name_space;

    return !ssh_login_parse(input, &login) || !ssh_file_signature_parse(input, &name_space);
}

static inline bool key_survives_as_text(struct span input)
{
    AUTO_BUF struct buf text = { 0 };
    AUTO_BUF struct buf blob = { 0 };
    struct ssh_key key;

    if (!ssh_key_parse(input, &key))
        return true;
    ssh_key_add_plain_text(&text, &key);
    return ssh_key_from_file(buf_span(&text), &blob) && ssh_key_is_same(buf_span(&blob), input);
}

/* A server's rule is one rule, for one host and one port. */
static inline bool server_has_a_narrow_rule(struct span input)
{
    AUTO(rule_free) struct rule rule = { 0 };
    AUTO_BUF struct buf text = { 0 };
    struct ssh_server server;

    if (!ssh_server_parse(input, &server))
        return true;
    ssh_server_add_rule(&text, &server);
    return rule_parse(buf_span(&text), ROLE_ALLOW, &rule, NULL) == 0 && !rule.udp && rule.port_count == 1 &&
           rule.ports[0].first == server.port && rule.ports[0].last == server.port &&
           (rule.kind == RULE_NAME || rule.kind == RULE_HOST ||
            (rule.kind == RULE_NETWORK && rule.network.bits == 128));
}

static inline int skip_include(struct ssh_config *config, const char *pattern, struct error *error)
{
    (void)config, (void)pattern, (void)error;
    return 0;
}

/* Whatever the files have, each setting and each known key stays one line. */
static inline bool files_give_whole_lines(struct span input)
{
    AUTO(ssh_config_free) struct ssh_config config = { .host = "a.test", .include = skip_include };
    AUTO_BUF struct buf blob = { 0 };

    ssh_key_from_file(input, &blob);
    ssh_config_scan(&config, input, NULL);
    known_hosts_find(input, "a.test", 2222, &config.settings, 0);
    for (size_t i = 0; i < config.settings.count; i++)
        if (strchr(config.settings.items[i], '\n'))
            return false;
    return true;
}

/* The input is a binding and a request. No host key is known, so nothing may be signed. */
static inline bool nothing_is_signed_for_strangers(struct span input)
{
    struct spec_secret secret = { .kind = SECRET_KIND_ssh_login, .facts = { (char *[]){ "socket=/a" }, 1 } };
    struct spec spec = { .options[OPTION_SSH_AGENT] = { (char *[]){ "a.test" }, 1 },
                         .secrets = &secret,
                         .secret_count = 1 };
    struct ssh_question question = { &spec, SPAN("") };
    struct ssh_keys keys = ssh_keys_of(input);
    struct ssh_verdict verdict;

    while (ssh_keys_next(&keys))
        continue;
    if (ssh_message_peek(input, SSH_REQUEST_MAX_BYTES, &question.binding) > 0)
        input = span_skip(input, sizeof(uint32_t) + question.binding.len);
    return !ssh_judge_binding(&question) && !ssh_judge_request(&question, input, &verdict) &&
           verdict.refusal.message[0];
}

static inline bool ssh_properties_hold(struct span input)
{
    return pattern_agrees_with_libc(input) && data_has_one_meaning(input) && key_survives_as_text(input) &&
           server_has_a_narrow_rule(input) && files_give_whole_lines(input) && nothing_is_signed_for_strangers(input);
}
