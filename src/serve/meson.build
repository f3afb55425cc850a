serve_sources = files(
  'accounts.c', 'follow.c', 'http.c', 'mcp.c', 'metrics.c', 'operations.c', 'parse.c', 'routes.c', 'service.c',
)
foreach name : ['openapi', 'tools']
  serve_sources += custom_target(name, input: name + '.json', output: name + '_json.c', capture: true,
    command: [find_program('../../scripts/embed'), name + '_json', '@INPUT@'])
endforeach
serve_libraries = [dependency('jansson'), dependency('libmicrohttpd')]
helpers += {'remote': {'main': files('remote/main.c'), 'sources': remote_client_sources}}
helpers += {'serve': {'main': files('../cli/main.c'), 'sources': serve_sources, 'libraries': serve_libraries}}
