serve_sources = files(
  'accounts.c', 'http.c', 'mcp.c', 'metrics.c', 'operations.c', 'output.c', 'parse.c', 'replay.c', 'request.c',
  'routes.c', 'server.c', 'service.c', 'stdio.c', 'stream.c', 'tenant.c', 'tools.c', 'watchdog.c',
)
foreach name : ['openapi', 'tools']
  serve_sources += custom_target(name, input: name + '.json', output: name + '_json.c', capture: true,
    command: [find_program('../../scripts/embed'), name + '_json', '@INPUT@'])
endforeach
serve_libraries = [dependency('jansson'), dependency('libmicrohttpd')]
helpers += {'serve': {'main': files('../cli/main.c'), 'sources': serve_sources, 'libraries': serve_libraries}}
