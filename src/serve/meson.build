serve_sources = files(
  'accounts.c', 'api_request.c', 'call_spec.c', 'follow.c', 'http.c', 'mcp.c', 'metrics.c', 'operations.c', 'parse.c',
  'replay.c', 'routes.c', 'server.c', 'service.c', 'stdio.c', 'tenant.c', 'tools.c',
)
foreach name : ['openapi', 'tools']
  serve_sources += custom_target(name, input: name + '.json', output: name + '_json.c', capture: true,
    command: [find_program('../../scripts/embed'), name + '_json', '@INPUT@'])
endforeach
serve_libraries = [dependency('jansson'), dependency('libmicrohttpd')]
helpers += {'remote': {'main': files('remote/main.c'), 'sources': remote_client_sources}}
helpers += {'serve': {'main': files('../cli/main.c'), 'sources': serve_sources, 'libraries': serve_libraries}}
