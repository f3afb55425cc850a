"""git's own HTTP backend behind a token, as a git host. It answers to each name of OWN_ADDRESS, as github.com."""

from websites import git_backend, make_repository, serve_site

GIT_ENDINGS = ("/info/refs", "/git-upload-pack", "/git-receive-pack")


class GitServer:
    """Serves https://HOST/OWNER/NAME[.git] from ~/hub of `owner`, who is a Caller.

    With a `token`, every request needs it. `paths` lists the requests that had it. `options` are World.serve()'s.
    """

    def __init__(self, world, owner, token=None, **options):
        self.owner, self.routes, self.backend = owner, [], git_backend(owner)
        self.paths = serve_site(world, self.answer, token, **options)

    def route(self, matches, answer):
        """Has answer(request) serve each websites.Request for which matches(request) holds, as for another Host."""
        self.routes.append((matches, answer))

    def answer(self, request):
        for matches, answer in self.routes:
            if matches(request):
                return answer(request)
        path, mark, query = request.path.partition("?")
        ending = next((ending for ending in GIT_ENDINGS if path.endswith(ending)), None)
        if not ending:
            request.body()
            return request.reply(404)
        # As at GitHub, a name is found in any case, and with or without ".git".
        name = path.removesuffix(ending).lower().removesuffix(".git")
        request.path = f"/hub{name}.git{ending}{mark}{query}"
        return self.backend(request)

    def create(self, *names):
        """Makes repositories such as acme/app, each with the commit "first" on main."""
        for name in names:
            make_repository(self.owner, f"hub/{name}.git")

    def refs(self, name):
        """{full name: subject} for each ref of a repository."""
        listing = self.owner.host(f"git -C ~/hub/{name}.git for-each-ref --format='%(refname) %(subject)'").stdout
        return dict(line.split(" ", 1) for line in listing.splitlines())
