#include "keeper/provision/git.h"

#include "base/encoding.h"
#include "keeper/provision/git_remotes.h"
#include "keeper/provision/ssh.h"
#include "proto/agent_frames.h"
#include "proto/stand_in_list.h"
#include "workspace/git/excludes.h"
#include "workspace/git/git.h"

#define LOGINS_MAX 256

/* The helper matches URLs itself, as git's own patterns know neither port ranges nor "*" at any depth. */
static const char script_start[] =
    "protocol= host= path= user= its= hosts= near= best=-1 names= chosen=\n"
    "while IFS== read -r key value; do\n"
    "    case $key in protocol) protocol=$value ;; host) host=$value ;; path) path=${value%/} ;; esac\n"
    "    [ \"$key\" != username ] || user=$value\n"
    "done\n"
    "[ \"$1 $protocol\" = 'get https' ] || exit 0\n"
    "site=$host\n"
    "case $host in *:*[0-9]) port=${host##*:} host=${host%:*} ;; *) port=443 ;; esac\n"
    "# SITE PATH NAME\n"
    "known() {\n"
    "    case $site in $1) ;; *) return 0 ;; esac\n"
    "    [ -n \"$2\" ] || hosts=\"$hosts $3 \"\n"
    "    case ${2:+/$path/} in /$2/* | /$2.git/) its=\"$its $3 \" ;; esac\n"
    "}\n"
    "# HOST PATH FIRST-PORT LAST-PORT NARROWNESS NAME PLACEHOLDER\n"
    "offer() {\n"
    "    case $host in $1) ;; *) return 0 ;; esac\n"
    "    [ \"$port\" -ge \"$3\" ] && [ \"$port\" -le \"$4\" ] || return 0\n"
    "    case /$path/info/refs in $2) ;; *) near=$6; return 0 ;; esac\n"
    "    rank=$(($5 * 2))\n"
    "    case $its in *\" $6 \"*) rank=$((rank + 1000000)) ;; esac\n"
    "    case $hosts in *\" $6 \"*) rank=$((rank + 1)) ;; esac\n"
    "    if [ $rank -gt $best ]; then\n"
    "        best=$rank names=$6 chosen=$7\n"
    "    elif [ $rank = $best ]; then\n"
    "        case \", $names,\" in *\" $6,\"*) ;; *) names=\"$names, $6\" chosen= ;; esac\n"
    "    fi\n"
    "}\n";

static const char script_end[] =
    "if [ -n \"$chosen\" ]; then\n"
    "    printf 'username=%s\\npassword=%s\\n' \"${user:-x-access-token}\" \"$chosen\"\n"
    "elif [ -n \"$names\" ]; then\n"
    "    printf \"hushbox: git gets none of %s, as each is bound to this repository; to choose, add"
    " --secret 'NAME@%s/%s/*'\\n\" \"$names\" \"$site\" \"$path\" >&2\n"
    "elif [ -n \"$near\" ]; then\n"
    "    printf \"hushbox: no secret is bound to all of this repository; to bind one, add"
    " --secret '%s@%s/%s/*'\\n\" \"$near\" \"$site\" \"$path\" >&2\n"
    "fi\n";

/* Adds `text` as a quoted shell pattern, in which only "*" is special. */
static void add_pattern(struct buf *out, struct span text, bool in_any_case)
{
    buf_add_char(out, '\'');
    for (const char *c = text.data; c < text.data + text.len; c++) {
        if (in_any_case && ascii_is_alpha(*c))
            buf_printf(out, "[%c%c]", ascii_lower(*c), ascii_upper(*c));
        else if (ascii_in(*c, "[]?\\"))
            buf_printf(out, "\\%c", *c);
        else if (*c == '\'')
            buf_add_string(out, "'\\''");
        else
            buf_add_char(out, *c);
    }
    buf_add_string(out, "' ");
}

static void add_git_offers(const struct rule *target, const struct spec_secret *secret, struct buf *out)
{
    AUTO_BUF struct buf hosts = { 0 };

    if (target->kind == RULE_HOST)
        buf_add_string(&hosts, "localhost 127.0.0.1 [::1] " NAME_OF_HOST);
    else if (target->kind == RULE_NETWORK)
        buf_add_string(&hosts, address_host_text(&target->network.base).text);
    else
        buf_printf(&hosts, "%s%s", target->kind == RULE_WILDCARD ? "*." : "", target->name.text);
    out->failed |= hosts.failed;
    for (size_t i = 0; i < target->port_count; i++) {
        for (struct span rest = buf_span(&hosts); rest.len;) {
            buf_add_string(out, "offer ");
            add_pattern(out, span_next(&rest, ' '), true);
            add_pattern(out, target->has_path ? buf_span(&target->path.loose) : SPAN("*"), false);
            buf_printf(out, "%u %u %zu %s %s\n", target->ports[i].first, target->ports[i].last, give_narrowness(target),
                       secret->name, secret->placeholder);
        }
    }
}

/* Adds a "known" line for the first https://LOGIN@HOST/PATH in `text`, if its user or password is a secret's value. */
static void add_known_login(const struct provision *provision, struct span text, struct buf *out)
{
    const struct spec *spec = provision->spec;
    AUTO_BUF struct buf decoded = { 0 };

    if (!span_cut(&text, SPAN("https://"), NULL))
        return;

    struct span path = span_until(text, " \t\r=");
    struct span site = span_next(&path, '/'), login = span_has(site, '@') ? span_next(&site, '@') : SPAN("");
    percent_decode(&decoded, login);
    out->failed |= decoded.failed;

    struct span password = buf_span(&decoded), user = span_next(&password, ':');
    path = span_without_suffix(path, ".insteadof");
    path = span_without_suffix(path, span_ends(path, "/") ? "/" : ".git");
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        if (!give_is_value_of(provision, secret, password) && !give_is_value_of(provision, secret, user))
            continue;
        buf_add_string(out, "known ");
        add_pattern(out, site, true);
        add_pattern(out, path, false);
        buf_printf(out, "%s\n", secret->name);
    }
}

static void add_known_logins(const struct provision *provision, const struct git_config *callers,
                             const struct git_config *own, struct buf *out)
{
    AUTO_BUF struct buf lines = { 0 };
    AUTO_BUF struct buf known = { 0 };
    char path[PATH_MAX];
    size_t count = 0;

    if (callers->home[0] == '/' && path_join(path, callers->home, SPAN(".git-credentials")))
        give_read_source(provision->spec, path, &lines);
    buf_add_char(&lines, '\n');
    strv_join(&own->entries, "\n", &lines);
    buf_add_char(&lines, '\n');
    strv_join(&callers->entries, "\n", &lines);
    for (struct span rest = buf_span(&lines); rest.len && count<LOGINS_MAX; count += buf_len(&known)> 0) {
        buf_clear(&known);
        add_known_login(provision, span_next(&rest, '\n'), &known);
        if (!give_would_leak(provision, buf_span(&known)))
            buf_add(out, buf_span(&known));
    }
    out->failed |= lines.failed || known.failed;
}

/* Gives the helper script and adds the sections for tokens to `config`, if any secret is brokered. `repository` may be
 * NULL. */
static void give_git_helper(const struct provision *provision, const struct git_config *callers,
                            const struct repository *repository, struct buf *config)
{
    const struct spec *spec = provision->spec;
    AUTO(git_config_free) struct git_config own = { .home = callers->home, .git_dir = callers->git_dir };
    AUTO_BUF struct buf script = { 0 };
    char path[PATH_MAX];
    size_t brokered = 0;
    bool needs_path = false;

    for (size_t s = 0; s < spec->secret_count; s++)
        brokered += secret_is_swapped(&spec->secrets[s]);
    if (brokered == 0)
        return;
    if (repository && path_join(path, repository->common, SPAN("config")))
        git_config_load(&own, path);
    git_remotes_add_rewrites(spec, &own.entries, config);
    buf_add_string(&script, script_start);
    if (brokered > 1)
        add_known_logins(provision, callers, &own, &script);
    FOR_EACH (const struct spec_secret, secret, spec->secrets, spec->secret_count) {
        for (size_t i = 0; i < secret->target_count && secret_is_swapped(secret); i++) {
            add_git_offers(&spec->policy.rules[secret->targets[i]], secret, &script);
            needs_path |= spec->policy.rules[secret->targets[i]].has_path;
        }
    }
    buf_add_string(&script, script_end);
    config->failed |= own.shortage < 0 || script.failed;
    give_file(provision->channel, "git-credential", buf_span(&script), FILE_PUBLIC);
    buf_printf(config, "[credential]\n\thelper = !/bin/sh " GUEST_FILES_PATH "/git-credential\n%s",
               needs_path || brokered > 1 ? "\tuseHttpPath = true\n" : "");
}

static void add_git_setting(struct buf *out, const char *key, const char *value)
{
    if (!value || !value[0])
        return;
    buf_printf(out, "\t%s = ", key);
    git_config_add_quoted(out, value);
    buf_add_char(out, '\n');
}

/* Copies only settings that cannot hold a credential, a path or a command. An alias, for example, could. */
static void add_preferences(const struct git_config *callers, struct buf *out)
{
    static const char *const keys[] = {
        "core.autocrlf",     "core.eol",         "fetch.prune", "init.defaultbranch", "merge.conflictstyle",
        "merge.ff",          "pull.ff",          "pull.rebase", "push.default",       "push.autosetupremote",
        "rebase.autosquash", "rebase.autostash",
    };

    for (size_t i = 0; i < COUNT(keys); i++) {
        const char *value = git_config_get(callers, keys[i]), *dot = strchr(keys[i], '.');

        if (value)
            buf_printf(out, "[%.*s]\n", (int)(dot - keys[i]), keys[i]);
        add_git_setting(out, dot + 1, value);
    }
}

/* The filter is not marked as required, as it declines every file but a stand-in. */
static void give_git_filter(const struct provision *provision, struct buf *config)
{
    const struct guest *guest = provision->guest;

    if (!guest->has_view && !provision->spec->workspace[0])
        return;
    give_file(provision->channel, GUEST_FILE_GIT_FILTER, SPAN(""), FILE_AGENT);
    give_file(provision->channel, "gitattributes", SPAN("* filter=hushbox\n"), FILE_PUBLIC);
    if (!guest->has_view)
        give_file(provision->channel, GUEST_FILE_STAND_INS, buf_span(&guest->git_stand_ins), FILE_PUBLIC);
    config->failed |= guest->git_stand_ins.failed;
    buf_add_string(config, "[core]\n\tattributesFile = " GUEST_FILES_PATH "/gitattributes\n"
                           "[filter \"hushbox\"]\n\tprocess = " GUEST_FILES_PATH "/" GUEST_FILE_GIT_FILTER "\n");
}

void give_git_settings(const struct provision *provision)
{
    AUTO(git_config_free) struct git_config callers = { 0 };
    AUTO_BUF struct buf config = { 0 };
    AUTO_BUF struct buf excludes = { 0 };
    const struct spec *spec = provision->spec;
    struct repository repository;

    bool in_repository = git_load_workspace_config(spec, &repository, &callers);
    config.failed |= callers.shortage < 0;

    const char *name = spec_caller(spec, "GIT_AUTHOR_NAME"), *email = spec_caller(spec, "GIT_AUTHOR_EMAIL");
    buf_add_string(&config, "[include]\n\tpath = /etc/gitconfig\n[user]\n");
    add_git_setting(&config, "name", name[0] ? name : git_config_get(&callers, "user.name"));
    add_git_setting(&config, "email", email[0] ? email : git_config_get(&callers, "user.email"));
    buf_printf(&config, "[core]\n\texcludesFile = " GUEST_FILES_PATH "/%s\n",
               provision->guest->has_view ? GUEST_FOLDER_GIT "/" MADE_UP_EXCLUDES : "gitignore");
    give_git_filter(provision, &config);
    /* With such a backend, the top folder of the workspace's volume belongs to root, whoever the guest's user is. */
    if (guest_has(provision->guest, BACKEND_SETS_UP_UNPRIVILEGED))
        buf_add_string(&config, "[safe]\n\tdirectory = *\n");
    add_preferences(&callers, &config);
    give_git_signing(provision, &callers, email[0] ? email : git_config_get(&callers, "user.email"), &config);
    give_git_helper(provision, &callers, in_repository ? &repository : NULL, &config);
    give_settings(provision, "GIT_CONFIG_SYSTEM", "gitconfig", &config);
    if (provision->guest->has_view)
        return;
    git_excludes_read(spec, &excludes);
    buf_printf(&excludes, "\n%s", buf_string(&provision->guest->git_excludes));
    give_text(provision, "gitignore", &excludes);
}
