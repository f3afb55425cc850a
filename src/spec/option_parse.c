#include "spec/option_parse.h"

#include "policy/git_ref.h"
#include "spec/github_name.h"
#include "spec/key_shapes.h"
#include "spec/reference.h"
#include "spec/ssh_server.h"
#include "spec/units.h"

#define LABEL_MAX_BYTES 4096
#define MEMORY_MIN_BYTES (4 * MIB)
#define DISK_MIN_BYTES MIB
#define MILLICPUS_MIN 10
#define MILLICPUS_MAX 65536000
#define PIDS_MAX 4000000
#define REFRESH_MIN_MS 1000

struct option_argument {
    enum option_id id;
    struct span text;
    const char *home, *base; /* the folders that "~" and a relative path start from */
    struct buf *normal;      /* a parser that leaves this empty keeps `text` as it is */
    uint64_t quantity;       /* from the parser of a quantity */
};

typedef int option_parser(struct option_argument *argument, struct error *error);

int syntax_source(struct span text, enum source_kind *kind, struct span *detail, struct error *error)
{
    uint64_t fd;

    *kind = span_eat(&text, "env:")    ? SOURCE_ENV
            : span_eat(&text, "file:") ? SOURCE_FILE
            : span_eat(&text, "fd:")   ? SOURCE_FD
            : span_eat(&text, "cmd:")  ? SOURCE_COMMAND
                                       : SOURCE_DEFAULT;
    *detail = text;
    if (*kind == SOURCE_DEFAULT || text.len == 0 || (*kind == SOURCE_FD && !span_to_number(text, INT_MAX, &fd)) ||
        (*kind == SOURCE_ENV && (!env_name_is_valid(text) || key_shapes_like_value(text))))
        return error_refuse(error, "--secret-from takes a source, not a value; write NAME=env:VAR, NAME=file:PATH, "
                                   "NAME=fd:N or NAME=cmd:COMMAND");
    return 0;
}

static bool is_swappable_header(struct span name)
{
    return span_is_word(name, "-_.") &&
           !span_among_nocase(name, "host content-length transfer-encoding connection upgrade te");
}

int syntax_places(struct span text, unsigned *places, struct strv *headers, struct error *error)
{
    while (text.len) {
        struct span place = span_trim(span_next(&text, ','));

        if (span_is_nocase(place, "query"))
            *places |= PLACE_QUERY;
        else if (span_is_nocase(place, "path"))
            *places |= PLACE_PATH;
        else if (span_is_nocase(place, "body"))
            *places |= PLACE_BODY;
        else if (span_is_nocase(place, "websocket"))
            *places |= PLACE_WEBSOCKET;
        else if (!span_eat(&place, "header:") || !is_swappable_header(place))
            return error_refuse(error, "--secret-in has an unknown place; write query, path, body, websocket, or "
                                       "header:NAME for a header that does not route or frame the request");
        else if (strv_add(headers, place) < 0)
            return error_memory(error);
    }
    return 0;
}

int syntax_misuse(struct span text, enum misuse_action *action, struct error *error)
{
    if (!span_among(text, "pass block stop"))
        return error_refuse(error, "--on-misuse '%.*s' is unknown; write pass, block or stop", SPAN_ARG(text));
    *action = span_is(text, "pass") ? MISUSE_PASS : span_is(text, "block") ? MISUSE_BLOCK : MISUSE_STOP;
    return 0;
}

int syntax_refresh(struct span text, uint64_t *interval_ms, struct error *error)
{
    if (!units_parse_time(text, interval_ms) || *interval_ms < REFRESH_MIN_MS)
        return error_refuse(error, "--secret-refresh takes a time of at least a second; write NAME=5m");
    return 0;
}

struct span syntax_take_login_file(struct span *text)
{
    struct span rest = *text;
    size_t at = text->len;

    if (span_cut(&rest, SPAN(".json@"), NULL))
        at = text->len - rest.len - 1;
    /* In a target, "@" starts a part of the path, as npm's scopes do. */
    for (size_t i = text->len; at == text->len && i-- > 1;)
        if (text->data[i] == '@' && text->data[i - 1] != '/')
            at = i;
    rest = span_head(*text, at);
    *text = span_skip(*text, at + 1);
    return rest;
}

int syntax_port(struct span text, struct spec_port *out, struct error *error)
{
    struct span rest = span_without_suffix(text, "/tcp");
    struct span guest = span_take_last(&rest, ':'), host = span_take_last(&rest, ':');
    uint64_t guest_port = 0, host_port = 0;

    if (span_ends(text, "/udp"))
        return error_refuse(error, "-p '%.*s' cannot be published; only TCP ports can", SPAN_ARG(text));
    if (!span_to_number(guest, UINT16_MAX, &guest_port) || guest_port == 0 ||
        (host.len && !span_to_number(host, UINT16_MAX, &host_port)) ||
        !address_parse(rest.len && !span_is(rest, "localhost") ? rest : SPAN("127.0.0.1"), &out->host.address))
        return error_refuse(error, "-p '%.*s' is not valid; write 8080:80, 0.0.0.0:8080:80, or 80 for any free port",
                            SPAN_ARG(text));
    out->host.port = (uint16_t)host_port;
    out->guest = (uint16_t)guest_port;
    return 0;
}

/* Takes `word` off the end of `text`, if a colon comes before it. A comma will do if another mode comes before that. */
static bool take_mode_word(struct span *text, const char *word)
{
    struct span rest = span_without_suffix(*text, word);

    if (rest.len == text->len || !(span_ends(rest, ":") || span_ends(rest, ":ro,") || span_ends(rest, ":rw,") ||
                                   span_ends(rest, ":cow,") || span_ends(rest, ":direct,")))
        return false;
    *text = span_head(rest, rest.len - 1);
    return true;
}

enum workspace_mode syntax_take_mode(struct span *text, bool *is_direct)
{
    enum workspace_mode mode = WORKSPACE_WRITABLE;

    *is_direct = take_mode_word(text, "direct");
    if (take_mode_word(text, "ro"))
        mode = WORKSPACE_READ_ONLY;
    else if (take_mode_word(text, "cow"))
        mode = WORKSPACE_COW;
    else
        take_mode_word(text, "rw");
    *is_direct = *is_direct || take_mode_word(text, "direct");
    return mode;
}

static const char *name_mode(enum workspace_mode mode, bool is_direct)
{
    if (mode == WORKSPACE_READ_ONLY)
        return is_direct ? ":ro,direct" : ":ro";
    return mode == WORKSPACE_COW ? ":cow" : is_direct ? ":direct" : ":rw";
}

int syntax_volume(struct span text, struct span *source, struct span *target, struct spec_mount *mount,
                  struct error *error)
{
    struct span rest = text;
    char path[PATH_MAX];

    enum workspace_mode mode = syntax_take_mode(&rest, &mount->is_direct);
    mount->read_only = mode == WORKSPACE_READ_ONLY;
    /* From the right, since a host folder may have a colon in its name. */
    *target = span_take_last(&rest, ':');
    *source = rest;
    if (source->len == 0 || !span_starts(*target, "/") || mode == WORKSPACE_COW)
        return error_refuse(error, "-v '%.*s' is not valid; write SOURCE:/PATH, and perhaps :ro or :direct",
                            SPAN_ARG(text));
    if (!path_join(path, "/", *target) || path_has_dot_dot(path) || strcmp(path, "/") == 0)
        return error_refuse(error, "-v '%.*s' is not valid; give a path below / without '..'", SPAN_ARG(text));
    return 0;
}

/* Puts the option's name before the error, if `r` is one. */
static int name_option(const struct option_argument *argument, int r, struct error *error)
{
    return r < 0 ? error_wrap(error, r, "--%s", option_table[argument->id].name) : 0;
}

static int require(const struct option_argument *argument, bool is_valid, const char *wanted, struct error *error)
{
    return is_valid ? 0
                    : error_refuse(error, "--%s '%.*s' is not valid; write %s", option_table[argument->id].name,
                                   SPAN_ARG(argument->text), wanted);
}

static int parse_text(struct option_argument *argument, struct error *error)
{
    (void)argument, (void)error;
    return 0;
}

static int parse_text_or_empty(struct option_argument *argument, struct error *error)
{
    return parse_text(argument, error);
}

static int parse_switch(struct option_argument *argument, struct error *error)
{
    if (!span_among_nocase(argument->text, "true yes on false no off"))
        return error_refuse(error, "--%s is a switch; give it no value, or true or false",
                            option_table[argument->id].name);
    buf_add_string(argument->normal, span_among_nocase(argument->text, "true yes on") ? "true" : "false");
    return 0;
}

static int add_path(struct option_argument *argument, struct span path, struct error *error)
{
    const char *base = argument->base;
    char absolute[PATH_MAX];

    if (span_is(path, "~") || span_starts(path, "~/")) {
        base = argument->home;
        path = span_skip(path, 2);
    }
    if (base[0] != '/' && !span_starts(path, "/"))
        return error_refuse(error, "'%.*s' is relative to a folder that is gone; give its full path", SPAN_ARG(path));
    if (!path_join(absolute, base, path))
        return error_refuse(error, "a path is longer than %d bytes; use a shorter one", PATH_MAX);
    buf_add_string(argument->normal, absolute);
    return 0;
}

static int parse_path(struct option_argument *argument, struct error *error)
{
    return add_path(argument, argument->text, error);
}

static int parse_workspace(struct option_argument *argument, struct error *error)
{
    struct span path = argument->text;
    bool is_direct;
    enum workspace_mode mode = syntax_take_mode(&path, &is_direct);

    if (is_direct && mode == WORKSPACE_COW)
        return error_refuse(error, "--workspace cannot be both :cow and :direct; keep one");

    int r = add_path(argument, path, error);
    buf_add_string(argument->normal, name_mode(mode, is_direct));
    return r;
}

static int parse_volume(struct option_argument *argument, struct error *error)
{
    struct span source, target;
    struct spec_mount mount;
    int r = syntax_volume(argument->text, &source, &target, &mount, error);

    if (r < 0)
        return r;
    if (spec_name_is_valid(source))
        buf_add(argument->normal, source);
    else if ((r = add_path(argument, source, error)) < 0)
        return r;
    buf_add_char(argument->normal, ':');
    r = add_path(argument, target, error);
    buf_add_string(argument->normal,
                   name_mode(mount.read_only ? WORKSPACE_READ_ONLY : WORKSPACE_WRITABLE, mount.is_direct));
    return r;
}

static int parse_home_volume(struct option_argument *argument, struct error *error)
{
    if (spec_name_is_valid(argument->text))
        return 0;
    return error_refuse(error,
                        "--home: '%.*s' is not a volume's name; use letters, digits and '_.-', or share a host "
                        "folder with -v DIR:$HOME",
                        SPAN_ARG(argument->text));
}

static int check_rules(struct span list, enum rule_role role, struct error *error)
{
    AUTO_STRV struct strv texts = { 0 };
    int r = rule_split(list, &texts) < 0 ? error_memory(error) : 0;

    for (size_t i = 0; i < texts.count && r == 0; i++) {
        struct rule rule = { 0 };

        r = rule_parse(span_of(texts.items[i]), role, &rule, error);
        rule_free(&rule);
    }
    return r;
}

static int parse_rules(struct option_argument *argument, struct error *error)
{
    return name_option(argument, check_rules(argument->text, option_traits[argument->id].role, error), error);
}

static int parse_network(struct option_argument *argument, struct error *error)
{
    if (network_parse(argument->text, &(struct network){ 0 }))
        return 0;
    return error_refuse(error, "--%s: '%.*s' is not a network; write one such as 10.96.0.0/12",
                        option_table[argument->id].name, SPAN_ARG(argument->text));
}

static int parse_proxy(struct option_argument *argument, struct error *error)
{
    struct proxy proxy = { 0 };
    int r = proxy_parse(argument->text, &proxy, error);

    secret_free(proxy.login);
    return name_option(argument, r, error);
}

static int parse_port(struct option_argument *argument, struct error *error)
{
    return syntax_port(argument->text, &(struct spec_port){ 0 }, error);
}

/* Splits NAME<separator>REST, or takes a bare NAME if `separator` is 0. Echoes nothing that might be a value. */
static int take_secret_name(const struct option_argument *argument, char separator, struct span *rest,
                            struct error *error)
{
    const struct hushbox_option *option = &option_table[argument->id];

    *rest = argument->text;

    struct span name = separator ? span_next(rest, separator) : argument->text;
    if (span_has(name, '='))
        return error_refuse(error,
                            "--%s takes no value, as other programs can read a command line; set the variable "
                            "and write --%s %s",
                            option->name, option->name, option->argument);
    if (!env_name_is_valid(name) || span_until(name, ".-").len < name.len || key_shapes_like_value(name))
        return error_refuse(error, "--%s takes a variable's name, not its value; write --%s %s, with no '$'",
                            option->name, option->name, option->argument);
    if (separator && rest->len == 0)
        return error_refuse(error, "--%s is incomplete; write --%s %s", option->name, option->name, option->argument);
    return 0;
}

static int parse_secret_name(struct option_argument *argument, struct error *error)
{
    return take_secret_name(argument, 0, &(struct span){ 0 }, error);
}

static int parse_secret_targets(struct option_argument *argument, struct error *error)
{
    struct span targets;
    int r = take_secret_name(argument, '@', &targets, error);

    return r < 0 ? r : name_option(argument, check_rules(targets, ROLE_SECRET, error), error);
}

static int parse_ssh_server(struct option_argument *argument, struct error *error)
{
    struct ssh_server server;

    /* What stands between a user and the "@" may be a password, so it is not quoted. */
    if (span_has(span_until(argument->text, "@"), ':') && span_has(argument->text, '@') &&
        !span_has(argument->text, '='))
        return error_refuse(error, "--ssh-agent takes no URL and no password; write [USER@]HOST[:PORT]");
    return require(argument, ssh_server_parse(argument->text, &server),
                   "one server as [USER@]HOST[:PORT], such as git@github.com", error);
}

static int parse_login(struct option_argument *argument, struct error *error)
{
    struct span targets = argument->text, file = syntax_take_login_file(&targets);
    int r;

    if (!file.len || !targets.len)
        return error_refuse(error, "--login is incomplete; write --login FILE@TARGET, with each host that the tool "
                                   "uses or refreshes at");
    if ((r = check_rules(targets, ROLE_SECRET, error)) < 0 || (r = add_path(argument, file, error)) < 0)
        return name_option(argument, r, error);
    buf_printf(argument->normal, "@%.*s", SPAN_ARG(targets));

    struct span whole = buf_span(argument->normal);
    syntax_take_login_file(&whole);
    return require(argument, whole.len == targets.len || argument->normal->failed, "a path without '.json@'", error);
}

static int parse_secret_source(struct option_argument *argument, struct error *error)
{
    struct span source, detail;
    enum source_kind kind;
    int r;

    if ((r = take_secret_name(argument, '=', &source, error)) < 0 ||
        (r = syntax_source(source, &kind, &detail, error)) < 0 || kind != SOURCE_FILE)
        return r;
    buf_add(argument->normal, span_head(argument->text, argument->text.len - detail.len));
    return add_path(argument, detail, error);
}

static int parse_secret_refresh(struct option_argument *argument, struct error *error)
{
    struct span interval;
    int r = take_secret_name(argument, '=', &interval, error);

    return r < 0 ? r : syntax_refresh(interval, &(uint64_t){ 0 }, error);
}

static int parse_secret_places(struct option_argument *argument, struct error *error)
{
    AUTO_STRV struct strv headers = { 0 };
    struct span places;
    int r = take_secret_name(argument, '=', &places, error);

    return r < 0 ? r : syntax_places(places, &(unsigned){ 0 }, &headers, error);
}

/* Echoes nothing, as a remote's URL may have a token in it. */
static int parse_repository(struct option_argument *argument, struct error *error)
{
    if (github_name_parse(argument->text, argument->normal))
        return 0;
    return error_refuse(error,
                        "--github takes one repository on github.com; write OWNER/REPO, or its URL without a login");
}

static int parse_misuse_action(struct option_argument *argument, struct error *error)
{
    return syntax_misuse(argument->text, &(enum misuse_action){ 0 }, error);
}

static int parse_foreign_action(struct option_argument *argument, struct error *error)
{
    return require(argument, span_among(argument->text, "block pass"), "block or pass", error);
}

static int parse_variable(struct option_argument *argument, struct error *error)
{
    struct span name = span_until(argument->text, "=");

    if (env_name_is_valid(name) && !key_shapes_like_value(name))
        return 0;
    return error_refuse(error, "-e takes a variable's name first; write -e NAME or -e NAME=VALUE, with no '$' "
                               "before the name");
}

static int parse_image(struct option_argument *argument, struct error *error)
{
    struct reference reference;
    int r = reference_parse(argument->text, &reference, error);

    if (r == 0)
        buf_add_string(argument->normal, reference.text);
    return r;
}

static int parse_new_name(struct option_argument *argument, struct error *error)
{
    return spec_check_name(argument->text, error);
}

static int parse_source_name(struct option_argument *argument, struct error *error)
{
    return name_option(argument, spec_check_name(argument->text, error), error);
}

static int parse_label(struct option_argument *argument, struct error *error)
{
    if (span_until(argument->text, "=").len && argument->text.len <= LABEL_MAX_BYTES)
        return 0;
    return error_refuse(error, "--label: write KEY=VALUE, in at most %d bytes", LABEL_MAX_BYTES);
}

static int parse_memory_size(struct option_argument *argument, struct error *error)
{
    bool is_valid = units_parse_size(argument->text, &argument->quantity) && argument->quantity >= MEMORY_MIN_BYTES;

    return require(argument, is_valid, "a size of at least 4m, such as 512m or 2g", error);
}

static int parse_disk_size(struct option_argument *argument, struct error *error)
{
    bool is_valid = units_parse_size(argument->text, &argument->quantity) && argument->quantity >= DISK_MIN_BYTES;

    return require(argument, is_valid, "a size of at least 1m, such as 512m or 10g", error);
}

static int parse_cpu_count(struct option_argument *argument, struct error *error)
{
    bool is_valid = units_parse_thousandths(argument->text, &argument->quantity) &&
                    argument->quantity >= MILLICPUS_MIN && argument->quantity <= MILLICPUS_MAX;

    return require(argument, is_valid, "a number of at least 0.01, such as 2 or 0.5", error);
}

static int parse_pid_count(struct option_argument *argument, struct error *error)
{
    bool is_valid = span_to_number(argument->text, PIDS_MAX, &argument->quantity) && argument->quantity > 0;

    return require(argument, is_valid, "a whole number from 1 to 4000000", error);
}

static int parse_time(struct option_argument *argument, struct error *error)
{
    return require(argument, units_parse_time(argument->text, &argument->quantity),
                   "a time above zero, such as 90, 90s, 5m or 2h", error);
}

static int parse_ref_patterns(struct option_argument *argument, struct error *error)
{
    FOR_EACH_PART (pattern, argument->text, ',')
        if (!git_ref_pattern_is_valid(span_trim(pattern)))
            return error_refuse(error,
                                "--git-push '%.*s' is no pattern; write a branch as agent/*, a tag as refs/tags/v*, or "
                                "a deletion as :agent/*. Only * is special, and a branch may be forced without a +",
                                SPAN_ARG(span_trim(pattern)));
    return 0;
}

static int parse_backend(struct option_argument *argument, struct error *error)
{
    return backend_check_name(argument->text, error);
}

/* For a syntax that only one backend knows. */
static int parse_by_backend(struct option_argument *argument, struct error *error)
{
    return backend_check_option(argument->id, argument->text, error);
}

static option_parser *const parsers[OPTION_COUNT] = {
#define OPTION(id, name, letter, argument, section, help, parser, ...) &parser,
#include "spec/option_list.h"
#undef OPTION
};

int option_parse(const struct spec *spec, enum option_id id, struct span text, const char *base, struct buf *normal,
                 struct error *error)
{
    const struct hushbox_option *option = &option_table[id];
    option_parser *parse = parsers[id];
    bool keeps_spaces = parse == parse_path || parse == parse_workspace || parse == parse_variable;
    struct option_argument argument = { id, keeps_spaces ? text : span_trim(text), spec_caller(spec, "HOME"), base,
                                        normal };

    if (argument.text.len == 0 && parse != parse_text_or_empty)
        return error_refuse(error, "--%s is empty; write --%s %s", option->name, option->name,
                            option->argument ? option->argument : "alone");
    if (span_has(argument.text, '\0'))
        return error_refuse(error, "--%s holds a NUL byte; remove it", option->name);

    int r = parse(&argument, error);
    if (r < 0)
        return r;
    if (buf_len(normal) == 0)
        buf_add(normal, argument.text);
    return 0;
}

int option_parse_quantity(enum option_id id, struct span text, uint64_t *quantity, struct error *error)
{
    struct option_argument argument = { .id = id, .text = text };
    int r = parsers[id](&argument, error);

    *quantity = argument.quantity;
    return r;
}
