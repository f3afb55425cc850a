/* Takes a request and its reply through the two stages of credential/github/, as the gateway would. */
#pragma once

#include "base/text.h"
#include "credential/github/seen.h"
#include "credential/github/trial.h"
#include "github_properties.h"
#include "lib/fixture.h"

#define TOKEN "ghp_0123456789abcdefghij0123456789abcdef"
#define API "api.github.com"
#define APP API "/repos/acme/app"
#define IN_APP(selection) "{repository(owner:\"acme\",name:\"app\"){" selection "}}"
#define WITH_TOKEN "with the token"
#define WITHOUT_TOKEN "without the token"
#define UNSEEN "no reply from there has given the id"
#define UNLISTED "which this is not"

extern const struct credential_hooks github_hooks, github_branches_hooks;

/* A request is "METHOD HOST/PATH", or else a GraphQL document, whose `body` is then the rest of its JSON. */
struct errand {
    const char *request;
    const char *outcome; /* how it passes, or a part of the refusal */
    const char *body, *field;
    const char *reply, *reply_field;
    unsigned status;
};

static struct hushbox_spec *handle;
static struct buf sent, received; /* the latest bodies, as they are passed on */

static void use(const char *options)
{
    hushbox_spec_free(handle);
    handle = resolved_with(options);
}

static int set_up(void **state)
{
    const struct spec none = { 0 };

    github_seen_follow(spec_naming_app());
    github_seen_follow(&none);
    return caller_set_up(state) < 0 ? -1 : setenv("GITHUB_TOKEN", TOKEN, 1);
}

static int tear_down(void **state)
{
    hushbox_spec_free(TAKE(handle));
    buf_free(&sent);
    buf_free(&received);
    return caller_tear_down(state);
}

static void add_field(struct http_head *head, const char *field)
{
    struct span value = span_of(field), name = span_next(&value, ':');

    if (field)
        http_head_add(head, name, span_trim(value));
}

static enum hook_verdict run_hook(enum hook_verdict (*hook)(struct hook_call *), struct hook_call *call,
                                  struct buf *body)
{
    call->has_body = buf_len(body);
    call->body = call->has_body ? NULL : body;

    enum hook_verdict verdict = hook(call);
    call->body = body;
    return verdict == HOOK_NEEDS_BODY ? hook(call) : verdict;
}

static enum hook_verdict take_reply(const struct credential_hooks *stage, struct hook_call *call,
                                    const struct errand *errand)
{
    AUTO_HEAD struct http_head head;
    struct http_head *request = call->head;

    http_head_init(&head);
    head.status = errand->status ? errand->status : 200;
    add_field(&head, errand->reply_field);
    add_field(&head, "content-type: application/json; charset=utf-8");
    buf_clear(&received);
    buf_add_string(&received, errand->reply);
    call->head = &head;

    enum hook_verdict verdict = run_hook(stage->reply, call, &received);
    call->head = request;
    call->body = NULL;
    return verdict;
}

static struct span make_request(const struct errand *errand, struct buf *body)
{
    struct span request = span_of(errand->request);

    buf_clear(body);
    if (span_among(span_until(request, " "), "GET HEAD POST PUT PATCH DELETE delete")) {
        buf_add_string(body, errand->body);
        return request;
    }
    buf_add_string(body, "{\"query\":");
    text_add_quoted(body, request);
    buf_printf(body, "%s%s}", errand->body ? "," : "", errand->body ? errand->body : "");
    return SPAN("POST " API "/graphql");
}

static void run(const struct errand *errand)
{
    const struct spec *spec = &handle->spec;
    const struct credential_hooks *stages[] = { github_hooks.serves(&spec->secrets[0]) ? &github_hooks : NULL,
                                                github_branches_hooks.guards(spec) ? &github_branches_hooks : NULL };
    struct span target = make_request(errand, &sent), method = span_next(&target, ' ');
    AUTO_FREE char *host = span_dup(span_take_until(&target, "/")), *method_text = span_dup(method);
    AUTO_URL_PATH struct url_path path = { 0 };
    const struct query query = { .name = host, .port = 443, .method = method_text, .path = &path };
    AUTO_STRV struct strv bound = { 0 };
    AUTO_BUF struct buf outcome = { 0 };
    AUTO_HEAD struct http_head head;

    assert_int_equal(url_path_parse(span_until(target, "?"), &path), 0);
    strv_add(&bound, span_of(spec->secrets[0].name));
    http_head_init(&head);
    head.method = method;
    head.target = target;
    http_head_add(&head, SPAN("authorization"), span_of(spec->secrets[0].placeholder));
    add_field(&head, errand->field);
    for (size_t i = 0; i < COUNT(stages) && buf_len(&outcome) == 0; i++) {
        struct hook_call call = {
            .spec = spec, .bound = &bound, .secret = spec->secrets, .query = &query, .head = &head
        };

        if (stages[i] && (run_hook(stages[i]->request, &call, &sent) != HOOK_PASS ||
                          take_reply(stages[i], &call, errand) != HOOK_PASS))
            buf_printf(&outcome, "refused: %s %s", call.reason, buf_string(&call.answer.body));
        if (call.state)
            github_trial_free(call.state);
        strv_free(&call.answer.fields);
        buf_free(&call.answer.body);
    }
    if (buf_len(&outcome) == 0)
        buf_add_string(&outcome, http_head_count(&head, "authorization") ? WITH_TOKEN : WITHOUT_TOKEN);
    check(strstr(buf_string(&outcome), errand->outcome), "%.300s: %s", errand->request, buf_string(&outcome));
}

#define RUN_ALL(...) \
    do { \
        static const struct errand errands[] = { __VA_ARGS__ }; \
        for (size_t i = 0; i < COUNT(errands); i++) \
            run(&errands[i]); \
    } while (0)
