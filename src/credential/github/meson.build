common_sources += files('kind.c')
gateway_sources += files('repositories.c', 'rest_reply.c', 'routes.c', 'scope.c', 'search.c', 'seen.c', 'tree.c', 'trial.c')
