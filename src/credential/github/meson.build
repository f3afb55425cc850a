common_sources += files('kind.c')
gateway_sources += files(
  'branches.c', 'graphql_lexer.c', 'graphql_parser.c', 'graphql_reply.c', 'graphql_request.c', 'graphql_scope.c',
  'reply_tokens.c', 'repositories.c', 'rest_reply.c', 'routes.c', 'scope.c', 'search.c', 'seen.c', 'tree.c',
  'trial.c',
)
