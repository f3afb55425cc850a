/* The kind of --github, and its two stages. github_graphql.js has the parser and the schema. */
#include "github_errands.h"

static void the_option_takes_what_people_paste(void **state)
{
    static const char *const good[] = { "acme/app",
                                        " Acme/App.GIT ",
                                        "acme/app/",
                                        "https://github.com/acme/app.git",
                                        "HTTPS://www.GitHub.com/acme/app/pull/1?x=1",
                                        "github.com/acme/app#readme",
                                        "git@github.com:acme/app.git",
                                        "ssh://git@github.com/acme/app",
                                        "git+https://github.com/acme/app.git" };
    static const char *const bad[] = { "acme",
                                       "acme/",
                                       "/app",
                                       "acme/*",
                                       "acme/..",
                                       "acme/app/more",
                                       "a/b,c/d",
                                       "acme/.git",
                                       "https://gitlab.com/acme/app",
                                       "gitlab.com/acme",
                                       "https://github.com.evil.test/acme/app",
                                       "https://x:" TOKEN "@github.com/acme/app" };
    AUTO_HANDLE struct hushbox_spec *options = spec_with("");

    for (size_t i = 0; i < COUNT(good); i++) {
        check(hushbox_spec_set(options, "github", good[i], LAST_ERROR) == 0, "%s", good[i]);
        assert_string_equal(hushbox_spec_get_at(options, "github", i), "acme/app");
    }
    for (size_t i = 0; i < COUNT(bad); i++) {
        assert_refused(hushbox_spec_set(options, "github", bad[i], LAST_ERROR), -EINVAL, "write OWNER/REPO");
        assert_null(strstr(last_error.message, TOKEN));
    }
}

static void assert_value(const char *options, const char *value)
{
    use(options);
    assert_int_equal(handle->spec.secret_count, 1);
    assert_true(span_is(secret_expose(handle->spec.secrets[0].value), value));
}

static void assert_not_resolved(const char *options, const char *words)
{
    AUTO_HANDLE struct hushbox_spec *refused = spec_with(options);

    assert_refused(resolve(refused), -EINVAL, words);
}

static void the_token_is_found_as_gh_finds_it(void **state)
{
    assert_value("github=acme/app; github=acme/lib", TOKEN);
    setenv("GH_TOKEN", "", 1);
    assert_value("github=acme/app", TOKEN);
    setenv("GH_TOKEN", " first" TOKEN "\r\n", 1);
    assert_value("github=acme/app", "first" TOKEN);
    write_file("env", "GH_TOKEN=file" TOKEN "\n");
    assert_value("github=acme/app; env-file=env", "file" TOKEN);
    assert_non_null(strstr(buf_string(&handle->spec.stand_ins[0].content), handle->spec.secrets[0].placeholder));
    assert_value("github=acme/app; secret-from=GITHUB_TOKEN=env:GITHUB_TOKEN", TOKEN);

    assert_not_resolved("github=acme/app; env=GH_TOKEN=x", "-e GH_TOKEN clashes with --github,");
    assert_not_resolved("github=acme/app; secret=GH_TOKEN@a.test", "choose one");
    assert_not_resolved("github=acme/app; secret=GITHUB_TOKEN@a.test", "choose one");
    setenv("GH_TOKEN", "Bearer " TOKEN, 1);
    assert_not_resolved("github=acme/app", "the token alone");
}

static void git_has_the_token_in_named_repositories(void **state)
{
    use("github=acme/app");
    RUN_ALL({ "GET github.com/acme/app.git/info/refs?service=git-receive-pack", WITH_TOKEN },
            { "POST github.com/ACME/App/git-receive-pack", WITH_TOKEN },
            { "POST github.com/acme/app.git/info/lfs/objects/batch", WITH_TOKEN },
            { "GET github.com/acme/app/archive/main.zip", WITH_TOKEN },
            { "GET raw.githubusercontent.com/acme/app/main/README", WITH_TOKEN },
            { "GET github.com/acme/app?go-get=1", WITHOUT_TOKEN },
            { "POST github.com/acme/app/settings/delete", "only to git and the API" },
            { "GET github.com/acme/app2.git/info/refs?service=git-upload-pack",
              "add --github acme/app2; to read what is public, add --allow github.com" },
            { "POST github.com/acme/other.git/git-upload-pack", "ERR hushbox: --github holds the token to acme/app" },
            { "GET github.com/acme/app.git.git/info/refs", "holds the token" },
            { "GET github.com/acme/app.wiki.git/info/refs", "holds the token" },
            { "GET github.com/acme/app/../other/info/refs", "add --github acme/other" },
            { "GET github.com/acme/app/info/lfs/..%2f..%2f..%2fother/info/refs", "holds the token" },
            { "GET codeload.github.com/acme/other/zip/main", "holds the token" });
}

static void others_are_read_by_a_rule_and_never_written(void **state)
{
    use("github=acme/app; allow=GET,POST github.com/open/*; allow=api.github.com");
    RUN_ALL({ "GET github.com/acme/app/info/refs", WITH_TOKEN },
            { "GET github.com/open/lib/info/refs?service=git-upload-pack", WITHOUT_TOKEN },
            { "POST github.com/open/lib/git-upload-pack", WITHOUT_TOKEN },
            { "POST github.com/open/lib.git/info/lfs/objects/batch", WITHOUT_TOKEN, "{\"operation\":\"download\"}" },
            { "GET " API "/repos/open/lib", WITHOUT_TOKEN }, { "GET " API "/user/repos", WITHOUT_TOKEN },
            { "GET github.com/open/private/info/refs", "add --github open/private", .status = 401 },
            { "GET github.com/shut/lib/info/refs", "add --allow github.com" },
            { "GET github.com/open/lib/info/refs?service=git-receive-pack", "add --github open/lib" },
            { "POST github.com/open/lib/git-receive-pack", "add --github open/lib" },
            { "POST github.com/open/lib.git/info/lfs/objects/batch", "add --github", "{\"operation\":\"upload\"}" },
            { "POST " API "/repos/open/lib/issues", "{\"message\": \"hushbox: --github holds the token to acme/app;" },
            { "POST " API "/gists", "holds the token" });

    AUTO_BUF struct buf field = { 0 };
    buf_printf(&field, "x-api-key: %s", handle->spec.secrets[0].placeholder);
    run(&(struct errand){ "GET " API "/repos/open/lib", "holds the token", .field = buf_string(&field) });
}

static void rest_has_a_list_of_routes(void **state)
{
    use("github=acme/app; github=me/app");
    RUN_ALL({ "GET " APP, WITH_TOKEN }, { "GET " API "/repos/Acme/APP/issues/?page=2", WITH_TOKEN },
            { "GET " API "/user", WITH_TOKEN }, { "GET " API "/", WITH_TOKEN },
            { "GET " APP "/contents/a%20b/c%25d;e", WITH_TOKEN }, { "DELETE " APP "/labels/area%2Fc%23", WITH_TOKEN },
            { "PATCH " APP "/issues/1", WITH_TOKEN }, { "POST " APP "/actions/runs/1/rerun", WITH_TOKEN },
            { "POST uploads.github.com/repos/acme/app/releases/1/assets?name=a", WITH_TOKEN },
            { "GET " APP "/compare/main...me:fix", WITH_TOKEN },
            { "POST " APP "/pulls", WITH_TOKEN, "{\"head\":\"me:fix\",\"head_repo\":\"app\"}" },
            { "GET " APP "/compare/main...them:fix", "for a fork's" },
            { "GET " APP "/compare/me:x:main..fix", "for a fork's" },
            { "POST " APP "/pulls", "for a fork's", "{\"head\":\"them:fix\"}" },
            { "POST " APP "/pulls", "for a fork's", "{\"head\":\"fix\",\"head_repo\":\"acme/private\"}" },
            { "GET " APP "/dependency-graph/compare/main...fix", WITH_TOKEN },
            { "GET " APP "/dependency-graph/compare/main...them:fix", "for a fork's" },
            { "GET " APP "/code-scanning/alerts", WITH_TOKEN },
            { "GET " APP "/code-scanning/codeql/variant-analyses/1/repos/acme/other", UNLISTED },
            { "POST " APP "/issues", WITH_TOKEN, "{\"title\":\"a\",\"parent_issue_id\":null}" },
            { "POST " APP "/issues", "from elsewhere", "{\"title\":\"a\",\"parent_issue_id\":7}" },
            { "POST " APP "/issues?parent_issue_id=7", "in its URL", "{\"title\":\"a\"}" },
            { "PATCH " APP "/issues/1", "from elsewhere", "{\"duplicate_issue_id\":7}" },
            { "POST " APP "/merges", WITH_TOKEN, "{\"head\":\"fix\"}" },
            { "POST " APP "/merges", "for a fork's", "{\"head\":\"them:fix\"}" }, { "DELETE " APP, UNLISTED },
            { "PATCH " APP, UNLISTED }, { "POST " APP "/", UNLISTED }, { "POST " APP "/forks", UNLISTED },
            { "POST " APP "/transfer", UNLISTED }, { "POST " APP "/keys", UNLISTED },
            { "POST " APP "/hooks", UNLISTED }, { "GET " APP "/hooks", UNLISTED },
            { "PUT " APP "/collaborators/x", UNLISTED }, { "PUT " APP "/actions/secrets/X", UNLISTED },
            { "DELETE " APP "/branches/main/protection", UNLISTED },
            { "POST " APP "/actions/runners/registration-token", UNLISTED },
            { "GET " APP "/secret-scanning/alerts", UNLISTED }, { "GET " APP "/issues/1/timeline", UNLISTED },
            { "POST " APP "/invented-later", UNLISTED }, { "POST " APP "/labels/../keys", UNLISTED },
            { "POST " APP "/labels/%2e%2e%2fkeys", UNLISTED }, { "POST " APP "/statuses/a%2Fb", UNLISTED },
            { "POST " APP "/issues;/1", UNLISTED }, { "GET " APP "/../other", "add --github acme/other" },
            { "GET " APP "%2F..%2Fother", "holds the token" }, { "GET " APP "2", "add --github acme/app2" },
            { "GET " API "/user/repos", "holds the token" }, { "PATCH " API "/user", "holds the token" },
            { "POST " API "/graphql/", "holds the token" });
}

#define RAW_LINK "https://raw.githubusercontent.com/acme/app/main/a"
#define WITH_TOKENS \
    "[{\"head\":{\"repo\":{\"temp_clone_token\":\"AAA\"}},\"body\":\"" RAW_LINK "?token=text\"," \
    "\"download_url\":\"" RAW_LINK "?a=1\\u0026token=BBB&b\"},{\"download_url\":\"" RAW_LINK "\"}]"

static void replies_lose_the_tokens_that_github_mints(void **state)
{
    AUTO_BUF struct buf expected = { 0 };

    use("github=acme/app");
    buf_add_string(&expected, WITH_TOKENS);
    buf_replace(&expected, SPAN("AAA"), SPAN(""));
    buf_replace(&expected, SPAN("\\u0026"), SPAN("&"));
    buf_replace(&expected, SPAN("BBB"), span_of(handle->spec.secrets[0].placeholder));
    FOR_EACH_PART (path, SPAN("/repos/acme/app/pulls /repos/acme/app/contents /search/code?q=repo:acme/app"), ' ') {
        AUTO_BUF struct buf request = { 0 };

        buf_printf(&request, "GET " API "%.*s", SPAN_ARG(path));
        run(&(struct errand){ buf_string(&request), WITH_TOKEN, .reply = WITH_TOKENS });
        assert_string_equal(buf_string(&received), buf_string(&expected));
    }
    RUN_ALL({ "GET " APP "/contents/a", WITH_TOKEN, .reply = WITH_TOKENS,
              .reply_field = "content-type: application/vnd.github.raw+json" });
    assert_string_equal(buf_string(&received), WITH_TOKENS);
    RUN_ALL({ "GET " APP "/pulls", "not whole", .reply = "\"temp_clone_token\":\"AAA\"}", .status = 206 },
            { "GET " APP "/tarball?callback=f", "JSONP", .reply = "f({})",
              .reply_field = "content-type: application/javascript" },
            { IN_APP("object{...on Commit{a:tarballUrl}}"), "tarballUrl" },
            { IN_APP("object{...on Commit{zipballUrl}}"), "zipballUrl" });
}

#define NUMBERED(number) "https://" API "/repositories/" #number

static void a_number_counts_once_github_has_given_it(void **state)
{
    use("github=acme/app");
    RUN_ALL({ "GET " API "/repositories/1/issues", "no reply has given that number" },
            { "GET " APP "/issues", WITH_TOKEN,
              .reply_field = "link: <" NUMBERED(1) "/issues?x=>, <" NUMBERED(2) "/issues>" },
            { "GET " API "/repositories/1/issues?page=2", WITH_TOKEN }, { "DELETE " API "/repositories/1", UNLISTED },
            { "GET " APP "/issues/5", WITH_TOKEN, .status = 301, .reply_field = "location: " NUMBERED(2) "/issues/5" },
            { "GET " APP "/issues", WITH_TOKEN, .reply = "[{\"id\":2}]" },
            { "GET " APP, WITH_TOKEN, .reply = "{\"id\":3,\"parent\":{\"id\":2}}" },
            { "GET " APP "/pulls", WITH_TOKEN, .status = 301, .reply_field = "location: " NUMBERED(4) "/pulls" },
            { "GET " API "/repositories/2", "no reply" }, { "GET " API "/repositories/3", WITH_TOKEN },
            { "GET " API "/repositories/4/pulls", WITH_TOKEN });
    use("github=acme/app; github=acme/lib");
    RUN_ALL({ "GET " API "/repositories/3", WITH_TOKEN });
    use("github=acme/lib");
    RUN_ALL({ "GET " API "/repositories/3", "no reply" });
}

static void a_search_names_its_repository(void **state)
{
    static const char *const confined[] = { "repo:acme/app", "repo:acme/app assignee:@me \"@a\u3000b\" \u3042",
                                            "is:pr repo:Acme/App label:\"a b\",\"c\" -label:d \"do not\"",
                                            "( a OR (b AND c) ) repo:acme/app" };
    static const char *const open[] = { "",
                                        "fix",
                                        "repo:acme/other",
                                        "repo:acme/app repo:acme/other",
                                        "repo:acme/app ORG:acme",
                                        "repo:acme/app,acme/other",
                                        "repo:acme/app @acme",
                                        "repo:acme/app a\u3000OR\u3000b",
                                        "-repo:acme/app",
                                        "NOT repo:acme/app",
                                        "- repo:acme/app",
                                        "label: repo:acme/app",
                                        "a OR repo:acme/app",
                                        "(a OR repo:acme/app)",
                                        "repo:acme/app ) OR ( a",
                                        "\"a repo:acme/app b\"",
                                        "a\"b \"c repo:acme/app d\" e\"",
                                        "repo:acme/app ( \")\" OR a )",
                                        "\"a\\\" repo:acme/app",
                                        "repo:acme/app\nuser:x",
                                        "repo:acme/app (" };

    for (size_t i = 0; i < COUNT(confined); i++)
        check(github_search_is_confined(spec_naming_app(), span_of(confined[i])), "%s", confined[i]);
    for (size_t i = 0; i < COUNT(open); i++)
        check(!github_search_is_confined(spec_naming_app(), span_of(open[i])), "%s", open[i]);
    use("github=acme/app");
    RUN_ALL({ "GET " API "/search/issues?q=repo%3Aacme%2Fapp+fix&page=1", WITH_TOKEN },
            { "GET " API "/search/issues?q=repo:acme/app", "a search needs", "{\"q\":\"fix\"}" },
            { "GET " API "/search/issues?q=repo:acme/app&q=fix", "a search needs" },
            { "GET " API "/search/issues?q=repo:acme/app&%71=fix", "a search needs" },
            { "GET " API "/search/issues?q=repo:acme/app+x;q=fix", "a search needs" },
            { "{search(type:ISSUE,query:\"repo:acme/app\"){issueCount}}", WITH_TOKEN },
            { "{search(type:ISSUE,query:\"fix\"){issueCount}}", "a search needs" },
            { "{search(type:REPOSITORY,query:\"repo:acme/app\"){repositoryCount}}", "can be searched" });
}

#define BY_VARIABLE "query($n:String=\"app\"){repository(owner:\"acme\",name:$n){id}}"
#define TWO_OPERATIONS "query A" IN_APP("id") " query B{viewer{gists{totalCount}}}"

static void a_query_stays_in_the_repository(void **state)
{
    use("github=acme/app");
    RUN_ALL(
        { IN_APP("issues{nodes{body author{login}}} parent{name owner{login}}"), WITH_TOKEN },
        { "{viewer{login} __type(name:\"Issue\"){fields{name}}}", WITH_TOKEN },
        { "{repository(owner:\"\\u0061cme\",name:\"\"\"\n  App\n\"\"\"){id}}", WITH_TOKEN },
        { "{repository(owner:\"acme\",name:\"other\"){id}}",
          "{\"errors\": [{\"type\": \"FORBIDDEN\", \"message\": \"hushbox: --github" },
        { IN_APP("owner{repositories{totalCount}}"), "'owner.repositories'" },
        { IN_APP("issues{nodes{issues:author{...on User{issues{totalCount}}}}}"), "'author.issues'" },
        { IN_APP("parent{object{id}}"), "'parent.object'" }, { IN_APP("forks{totalCount}"), "forks" },
        { IN_APP("issue{timelineItems{nodes{source{title}}}}"), "'source.title'" },
        { IN_APP("pullRequest{headRef{target{id}}}"), "'headRef.target'" },
        { IN_APP("name:tempCloneToken"), "tempCloneToken" }, { IN_APP("inventedLater{id}"), "inventedLater" },
        { "{...F} fragment F on Query{viewer{...G @skip(if:true)}} fragment G on User{gists{totalCount}}", "gists" },
        { "{repository:resource(url:\"x\"){url}}", "'resource'" }, { "{relay{viewer{login}}}", "relay" },
        { "{a:repository(owner:\"acme\",name:\"app\"){id} a:repository(owner:\"acme\",name:\"x\"){id}}", "acme/x" },
        { "{node(id:\"R_other\"){id}}", UNSEEN }, { "{nodes(ids:\"R_other\"){id}}", UNSEEN },
        { BY_VARIABLE, WITH_TOKEN }, { BY_VARIABLE, "acme/x", "\"variables\":{\"\\u006e\":\"x\"}" },
        { "query($n:String=\"x\"){repository(owner:\"acme\",name:$n){id}}", "acme/x", "\"variables\":{\"n\":null}" },
        { TWO_OPERATIONS, WITH_TOKEN, "\"operationName\":\"A\"" },
        { TWO_OPERATIONS, "gists", "\"operationName\":\"B\"" });
}

static void what_has_two_readings_is_refused(void **state)
{
    use("github=acme/app");
    RUN_ALL({ TWO_OPERATIONS, "which query" },
            { "query A{__typename} query A{__typename}", "twice", "\"operationName\":\"A\"" },
            { "{repository(owner:\"acme\",name:\"app\",name:\"x\"){id}}", "twice" },
            { BY_VARIABLE, "twice", "\"variables\":{\"n\":\"app\",\"\\u006e\":\"x\"}" },
            { BY_VARIABLE, "twice", "\"query\":\"{}\"" }, { BY_VARIABLE, "more than a query", "\"variables\":\"{}\"" },
            { BY_VARIABLE, "more than a query", "\"id\":\"stored\"" },
            { BY_VARIABLE, "UTF-8", "\"variables\":{\"x\":\"\xc3\"}" },
            { BY_VARIABLE, "compressed", .field = "content-encoding: gzip" },
            { "POST " API "/graphql?query=x", "in its URL", "{\"query\":\"{__typename}\"}" },
            { "POST " API "/graphql", "one JSON object", "[{\"query\":\"{__typename}\"}]" },
            { "{...F}", "does not define" }, { "subscription{a}", "which query" },
            { "{a:__typename #\"\r b:__type(name:\"\"\"x\\\"\"\"\"\"\"){name}}", WITH_TOKEN, "\"variables\":{}" });
    assert_holds(&sent, SPAN("{\"query\":\"{a:__typename \\u000d b:__type(name: \\\"x\\\\\\\"\\\\\\\"\\\\\\\"\\\" "
                             "){name}}\",\"variables\":{}}"));
}

static void assert_limit(const char *start, const char *repeated, size_t count, const char *end, const char *outcome)
{
    AUTO_BUF struct buf query = { 0 };

    buf_add_string(&query, start);
    for (size_t i = 0; i < count; i++) {
        for (const char *c = repeated; *c; c++) {
            if (ascii_in(*c, "<>"))
                buf_printf(&query, "%zu", i + (*c == '>'));
            else
                buf_add_char(&query, *c);
        }
    }
    buf_add_string(&query, end);
    run(&(struct errand){ buf_string(&query), outcome });
}

static void a_query_has_limits(void **state)
{
    use("github=acme/app");
    assert_limit("{", "a<:__typename ", GITHUB_TREE_MAX_MEMBERS, "}", WITH_TOKEN);
    assert_limit("{", "a<:__typename ", GITHUB_TREE_MAX_MEMBERS + 1, "}", "500 names");
    assert_limit("", "{a", 100000, "", "64 deep");
    assert_limit("{a(b:", "[", 100000, "", "64 deep");
    assert_limit("{a(b:[", "1 ", GITHUB_TREE_MAX_NODES, "])}", "100,000 parts");
    assert_limit("{__typename}", " ", GRAPHQL_DOCUMENT_MAX_BYTES, "", "1 MiB");
    assert_limit("{...F0}", "fragment F< on Q{...F> ...F>}", 10, "fragment F10 on Q{__typename}", WITH_TOKEN);
    assert_limit("{...F0}", "fragment F< on Q{...F> ...F>}", 50, "fragment F50 on Q{__typename}", "too many times");
    assert_limit("{...F}", "", 0, "fragment F on Q{...F}", "64 deep");
}

#define COMMENT_ON(id) "mutation{addComment(input:{subjectId:\"" id "\",body:\"hi\"}){commentEdge{node{id}}}}"
#define DATA(repository) "{\"data\":{\"repository\":" repository "}}"

static void a_mutation_needs_an_id_that_github_gave(void **state)
{
    use("github=acme/app");
    RUN_ALL(
        { COMMENT_ON("I_1"), UNSEEN },
        { IN_APP("issues{nodes{key:id id:body author{id} repository{id} ...on A{x:id} ...on B{x:title}}} parent{id}"),
          WITH_TOKEN,
          .reply =
              DATA("{\"issues\":{\"nodes\":[{\"key\":\"I_1\",\"id\":\"body\",\"author\":{\"id\":\"U\"},\"x\":\"title\","
                   "\"repository\":{\"id\":\"linked\"}}]},\"parent\":{\"id\":\"parent\"},\"id\":\"unasked\"}") },
        { IN_APP("id"), WITH_TOKEN, .reply = "{\"errors\":[{\"data\":{\"repository\":{\"id\":\"echo\"}}}]}" },
        { COMMENT_ON("I_1"), WITH_TOKEN,
          .reply = "{\"data\":{\"addComment\":{\"commentEdge\":{\"node\":{\"id\":\"IC_1\"}}}}}" },
        { "{nodes(ids:[\"I_1\",\"IC_1\"]){id}}", WITH_TOKEN }, { "{nodes(ids:[\"I_1\",\"U\"]){id}}", UNSEEN },
        { COMMENT_ON("body"), UNSEEN }, { COMMENT_ON("U"), UNSEEN }, { COMMENT_ON("title"), UNSEEN },
        { COMMENT_ON("linked"), UNSEEN }, { COMMENT_ON("parent"), UNSEEN }, { COMMENT_ON("unasked"), UNSEEN },
        { COMMENT_ON("echo"), UNSEEN },
        { "GET " APP "/issues", WITH_TOKEN, .reply = "[{\"node_id\":\"I_2\",\"user\":{\"node_id\":\"deep\"}}]" },
        { "GET " APP "/contents/a", WITH_TOKEN, .reply = "{\"node_id\":\"file\"}" },
        { "GET " APP "/pulls/1", WITH_TOKEN, .reply = "{\"node_id\":\"diff\"}",
          .reply_field = "content-type: text/plain" },
        { COMMENT_ON("I_2"), WITH_TOKEN }, { COMMENT_ON("deep"), UNSEEN }, { COMMENT_ON("file"), UNSEEN },
        { COMMENT_ON("diff"), UNSEEN },
        { "mutation($i:I){updateIssue(input:$i){issue{id}}}", WITH_TOKEN,
          "\"variables\":{\"i\":{\"id\":\"I_1\",\"assigneeIds\":[\"U\"],\"projectIds\":[],\"milestoneId\":null}}" },
        { "mutation($d:ID=\"x\"){updateIssue(input:{id:\"I_1\",stateInput:{duplicateIssueId:$d}}){issue{id}}}",
          UNSEEN },
        { "mutation{addSubIssue(input:{issueId:\"I_1\",subIssueUrl:\"x\"}){issue{id}}}", "'subIssueUrl'" },
        { "mutation{createCommitOnBranch(input:{branch:{repositoryNameWithOwner:\"a/b\"}}){commit{id}}}",
          "is of another" },
        { "mutation{createPullRequest(input:{headRefName:\"them:fix\"}){pullRequest{id}}}", "is of another" },
        { "mutation addComment{addComment:transferIssue(input:{issueId:\"I_1\"}){issue{id}}}",
          "'transferIssue' is not" },
        { "mutation{closeIssue(input:{issueId:\"I_1\"}){issue{author{gists{totalCount}}}}}", "gists" });
}

static void a_full_table_forgets_what_is_oldest(void **state)
{
    char id[32];

    for (size_t i = 0; i < 10 * GITHUB_SEEN_MAX_FACTS; i++) {
        snprintf(id, sizeof(id), "I_%zu", i);
        github_seen_add(GITHUB_NODE_IS_INSIDE, span_of(id), SPAN(""));
        if (i == 2000)
            assert_non_null(github_seen_get(GITHUB_NODE_IS_INSIDE, SPAN("I_0")));
    }
    assert_null(github_seen_get(GITHUB_NODE_IS_INSIDE, SPAN("I_0")));
    assert_non_null(github_seen_get(GITHUB_NODE_IS_INSIDE, span_of(id)));
    assert_null(github_seen_get(GITHUB_NUMBER_IS_INSIDE, span_of(id)));
}

#define BRANCH_RULES "secret=GITHUB_TOKEN@" API "; git-push=agent/*,:agent/old,refs/tags/v*"
#define MAIN "add --git-push main"
#define UNTOLD "cannot be told"

static void rest_keeps_to_the_branch_rules(void **state)
{
    use(BRANCH_RULES);
    RUN_ALL({ "POST " APP "/git/refs", WITH_TOKEN, "{\"ref\":\"refs/heads/agent/a\"}" },
            { "POST " APP "/git/refs", MAIN, "{\"ref\":\"refs/heads/main\"}" },
            { "PATCH " APP "/git/refs/heads/agent%2Fa", WITH_TOKEN }, { "POST " APP "/git/refs/heads/main", MAIN },
            { "PATCH " API "/repositories/1/git/refs/heads/main", MAIN },
            { "DELETE " APP "/git/refs/heads/agent/old", WITH_TOKEN },
            { "DELETE " APP "/git/refs/heads/agent/a", ":agent/a" },
            { "DELETE " APP "/git/refs/heads/agent/old;x", "two ways" },
            { "delete " APP "/git/refs/heads/agent/a", UNTOLD },
            { "PUT " APP "/contents/a/../../issues/1/lock", "two ways" },
            { "POST " APP "/git/refs/heads/agent/a", "two ways", .field = "X-HTTP-Method-Override: DELETE" },
            { "POST " APP "/git/refs/heads/agent/a", "one JSON object", "_method=DELETE" },
            { "PUT " APP "/contents/a", WITH_TOKEN, "{\"branch\":\"refs/heads/agent/a\"}" },
            { "PUT " APP "/contents/a", "plainly", "{}" },
            { "DELETE " APP "/contents/a", MAIN, "{\"branch\":\"main\"}" },
            { "PUT " APP "/contents/a?branch=main", "in its URL", "{\"branch\":\"agent/a\"}" },
            { "POST " APP "/merges", MAIN, "{\"base\":\"main\",\"head\":\"agent/a\"}" },
            { "POST " APP "/merge-upstream", MAIN, "{\"branch\":\"main\"}" },
            { "POST " APP "/branches/agent/old/rename", WITH_TOKEN, "{\"new_name\":\"agent/a\"}" },
            { "POST " APP "/branches/agent/old/rename", MAIN, "{\"new_name\":\"main\"}" },
            { "POST " APP "/branches/main/rename", ":main", "{\"new_name\":\"agent/a\"}" },
            { "PUT " APP "/pulls/1/merge", "not known now" },
            { "GET " APP "/pulls", WITH_TOKEN,
              .reply = "[{\"number\":1,\"base\":{\"ref\":\"main\"},\"head\":{\"ref\":\"agent\\/a\"}},"
                       "{\"number\":2,\"base\":{\"ref\":\"agent/a\"},\"head\":{\"ref\":\"main\"}}]" },
            { "PUT " APP "/pulls/1/merge", MAIN }, { "PUT " APP "/pulls/1/update-branch", WITH_TOKEN },
            { "PUT " APP "/pulls/2/merge", WITH_TOKEN }, { "PUT " APP "/pulls/2/update-branch", MAIN },
            { "PUT " APP "2/pulls/2/merge", "not known now" }, { "PATCH " APP "/pulls/2", MAIN, "{\"base\":\"main\"}" },
            { "PATCH " APP "/pulls/1", WITH_TOKEN, "{\"title\":\"t\"}" },
            { "POST " APP "/releases", WITH_TOKEN, "{\"tag_name\":\"v1\"}", .reply = "{\"id\":7,\"tag_name\":\"v1\"}" },
            { "POST " APP "/releases", "refs/tags/x", "{\"tag_name\":\"x\"}" },
            { "PATCH " APP "/releases/7", WITH_TOKEN, "{\"draft\":false}" },
            { "PATCH " APP "/releases/8", "not known", "{\"draft\":false}" },
            { "PUT " APP "/pulls/1/merge-async", UNTOLD }, { "POST " API "/Repos/acme/app/merges.json", UNTOLD },
            { "POST " APP "/code-scanning/alerts/1/autofix/commits", UNTOLD }, { "DELETE " APP, UNTOLD },
            { "POST " API "/graphql.json", UNTOLD }, { "POST " APP "/hooks", WITH_TOKEN },
            { "POST " API "/gists", WITH_TOKEN });
}

#define MUTATE(name, input) "mutation{" name "(input:{" input "}){clientMutationId}}"

static void graphql_keeps_to_the_branch_rules(void **state)
{
    use(BRANCH_RULES);
    RUN_ALL(
        { MUTATE("createRef", "name:\"refs/heads/agent/a\""), WITH_TOKEN },
        { MUTATE("createRef", "name:\"refs/heads/main\""), MAIN },
        { MUTATE("updateRefs", "refUpdates:{name:\"refs/heads/agent/a\",afterOid:\"0a\"}"), WITH_TOKEN },
        { MUTATE("updateRefs",
                 "refUpdates:[{name:\"refs/heads/agent/a\",afterOid:\"a\"},{name:\"refs/heads/main\",afterOid:\"a\"}]"),
          MAIN },
        { MUTATE("updateRefs", "refUpdates:[{name:\"refs/heads/agent/a\",afterOid:\"000\"}]"), ":agent/a" },
        { MUTATE("createCommitOnBranch", "branch:{branchName:\"agent/a\"}"), WITH_TOKEN },
        { MUTATE("createCommitOnBranch", "branch:{branchName:\"main\"}"), MAIN },
        { MUTATE("mergeBranch", "base:\"main\""), MAIN }, { MUTATE("createLinkedBranch", "oid:\"a\""), "plainly" },
        { MUTATE("updateRef", "refId:\"A\""), "not known" },
        { MUTATE("mergePullRequest", "pullRequestId:\"P\""), "not known now" },
        { IN_APP("a:ref{id prefix name} m:ref{id prefix name} p:pullRequest{id b:baseRefName baseRefName:title "
                 "headRefName} q:pullRequest{id baseRefName}"),
          WITH_TOKEN,
          .reply = DATA("{\"a\":{\"id\":\"A\",\"prefix\":\"refs/heads/\",\"name\":\"agent/a\"},"
                        "\"m\":{\"id\":\"M\",\"prefix\":\"refs/\",\"name\":\"heads/main\"},"
                        "\"p\":{\"id\":\"P\",\"b\":\"main\",\"baseRefName\":\"agent/a\",\"headRefName\":\"agent/a\"},"
                        "\"q\":{\"id\":\"Q\",\"baseRefName\":\"agent/a\"}}") },
        { MUTATE("updateRef", "refId:\"A\""), WITH_TOKEN }, { MUTATE("updateRef", "refId:\"M\""), MAIN },
        { MUTATE("deleteRef", "refId:\"A\""), ":agent/a" },
        { MUTATE("createCommitOnBranch", "branch:{id:\"M\",branchName:\"agent/a\"}"), MAIN },
        { MUTATE("mergePullRequest", "pullRequestId:\"P\""), MAIN },
        { MUTATE("mergePullRequest", "pullRequestId:\"Q\""), WITH_TOKEN },
        { MUTATE("updatePullRequestBranch", "pullRequestId:\"P\""), WITH_TOKEN },
        { MUTATE("updatePullRequest", "pullRequestId:\"Q\",baseRefName:\"main\""), MAIN },
        { MUTATE("enablePullRequestAutoMerge", "pullRequestId:\"Q\""), "merge later" },
        { MUTATE("revertPullRequest", "pullRequestId:\"Q\""), UNTOLD },
        { MUTATE("rebaseBranchSomehow", "a:1"), UNTOLD }, { MUTATE("addCloseIssueReferences", "a:1"), WITH_TOKEN },
        { MUTATE("createPullRequest", "baseRefName:\"main\""), WITH_TOKEN });
}

static void damaged_inputs_keep_the_properties(void **state)
{
    static const char *const samples[] = {
        "/repos/acme/app/git/refs/heads/a%2Fb",
        "( label:\"a b\" OR c ) repo:acme/app",
        "q=repo%3Aacme%2Fapp+x",
        "git@github.com:a/b.git",
        "{\"download_url\":\"" RAW_LINK "?token=a\",\"temp_clone_token\":\"b\"}",
        "[{\"node_id\":\"a\",\"base\":{\"ref\":\"b\"}}]",
        "{\"query\":\"{...F viewer{a:id}} fragment F on "
        "Q{viewer{b:id}}\"}\n{\"data\":{\"viewer\":[{\"a\":\"1\",\"id\":\"2\"}]}}",
    };
    static const char signs[] = "/.%;:\"\\(){}[], #a2";
    unsigned seed = 1;

    for (size_t round = 0; round < 20000; round++) {
        char text[256];
        size_t len = (size_t)snprintf(text, sizeof(text), "%s", samples[round % COUNT(samples)]);

        for (int edits = rand_r(&seed) % 4; edits; edits--)
            text[(size_t)rand_r(&seed) % len] = signs[(size_t)rand_r(&seed) % strlen(signs)];
        check(rest_holds(span_of(text)) && graphql_holds(span_of(text)), "%s", text);
    }
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TEST(the_option_takes_what_people_paste),
        TEST(the_token_is_found_as_gh_finds_it),
        TEST(git_has_the_token_in_named_repositories),
        TEST(others_are_read_by_a_rule_and_never_written),
        TEST(rest_has_a_list_of_routes),
        TEST(replies_lose_the_tokens_that_github_mints),
        TEST(a_number_counts_once_github_has_given_it),
        TEST(a_search_names_its_repository),
        TEST(a_query_stays_in_the_repository),
        TEST(what_has_two_readings_is_refused),
        TEST(a_query_has_limits),
        TEST(a_mutation_needs_an_id_that_github_gave),
        TEST(a_full_table_forgets_what_is_oldest),
        TEST(rest_keeps_to_the_branch_rules),
        TEST(graphql_keeps_to_the_branch_rules),
        TEST(damaged_inputs_keep_the_properties),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
