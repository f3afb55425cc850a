# Each is NAME.c, with its first inputs in seeds/NAME.
fuzzers = [
  'challenge', 'channel', 'config', 'config_edit', 'decoder', 'dns', 'encoded', 'env_file', 'frames', 'git_config',
  'git_index', 'git_refs', 'http1_body', 'http1_head', 'ignore', 'link', 'manifest', 'name', 'nss_store', 'override',
  'pack', 'parcel', 'proxy', 'range', 'redact', 'reference', 'rule', 'scrub', 'shell_words', 'sniff', 'sync', 'text',
  'unified', 'units', 'unpack', 'url_path',
]

foreach name : fuzzers
  executable(name, name + '.c', include_directories: includes, link_with: [gateway, keeper, image, tree],
    link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
executable('serve', 'serve.c', '../src/serve/parse.c', include_directories: includes, link_with: common,
  dependencies: dependency('jansson'), link_args: '-fsanitize=fuzzer', build_by_default: false)
executable('cluster', 'cluster.c', include_directories: includes, link_with: cluster,
  dependencies: dependency('jansson'), link_args: '-fsanitize=fuzzer', build_by_default: false)
executable('stash', 'stash.c', '../src/agent/stash.c', include_directories: includes, link_with: common,
  link_args: '-fsanitize=fuzzer', build_by_default: false)
executable('terminal', 'terminal.c', include_directories: includes, link_with: [terminal, common],
  link_args: '-fsanitize=fuzzer', build_by_default: false)
