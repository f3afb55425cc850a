#include "credential/login/paths.h"

#include "base/macro.h"

#define WORD_MAX_BYTES 32
/* All in lower case, without "-" and "_". */
#define GRANT_WORDS "token tokens accesstoken oauthtoken refresh refreshtoken renew oauth oauth2 authenticate"
/* As they are written. Any other name in a path may be that of a file, a bucket or a tenant of the guest's. */
#define PLAIN_SEGMENTS \
    "api v1 v2 v2.0 v3 v4 auth authenticate login o oauth oauth2 oidc connect common token tokens access_token " \
    "refresh refresh_token refresh-token renew tokeninfo"
#define LOGOUT_WORDS \
    "logout logoff signout signoff endsession revoke revocation revoketoken revokeall deauthorize invalidate " \
    "invalidatetoken"
/* What a DELETE ends if the path has no id after it. */
#define LOGIN_WORDS "token tokens accesstoken session sessions login grant authorization auth"

static bool word_is_among(struct span word, const char *words)
{
    char letters[WORD_MAX_BYTES];
    size_t len = 0;

    for (size_t i = 0; i < word.len && len < sizeof(letters); i++)
        if (!ascii_in(word.data[i], "_- "))
            letters[len++] = ascii_lower(word.data[i]);
    return len && span_among(span_make(letters, len), words);
}

/* Besides slashes, APIs write /auth.revoke and /token:revoke. */
static bool has_word(struct span path, const char *words)
{
    while (path.len)
        if (word_is_among(span_next_of(&path, "/.:"), words))
            return true;
    return false;
}

/* Passes over what only says whose it is, as in /sessions/current, or in which format. */
static struct span last_word(struct span path)
{
    struct span last = SPAN("");

    while (path.len) {
        struct span word = span_next_of(&path, "/.:");

        if (word.len && !word_is_among(word, "current self me all json xml php aspx html do"))
            last = word;
    }
    return last;
}

bool login_path_is_plain(struct span path)
{
    FOR_EACH_PART (segment, path, '/')
        if (segment.len && !span_among(segment, PLAIN_SEGMENTS))
            return false;
    return true;
}

bool login_path_grants_tokens(const struct url_path *path)
{
    return !path->ambiguous && has_word(buf_span(&path->loose), GRANT_WORDS);
}

bool login_path_describes_token(const struct url_path *path)
{
    return login_path_is_plain(buf_span(&path->strict)) && span_ends(buf_span(&path->strict), "/tokeninfo");
}

bool login_path_logs_out(struct span method, bool may_be_overridden, const struct url_path *path)
{
    struct span text = buf_span(&path->loose);

    if (path->ambiguous || word_is_among(last_word(text), LOGOUT_WORDS))
        return true;
    /* A file that is only read may well be called logout.ts. */
    if (!may_be_overridden && span_among_nocase(method, "GET HEAD"))
        return false;
    return has_word(text, LOGOUT_WORDS) ||
           ((may_be_overridden || span_is_nocase(method, "DELETE")) && word_is_among(last_word(text), LOGIN_WORDS));
}
