# Each is NAME.c, with its first inputs in seeds/NAME.
fuzzers = [
  'channel', 'config', 'decoder', 'dns', 'env_file', 'frames', 'git_config', 'git_index', 'http1_body', 'http1_head',
  'name', 'proxy', 'redact', 'rule', 'scrub', 'sniff', 'text', 'units', 'url_path',
]

foreach name : fuzzers
  executable(name, name + '.c', include_directories: includes, link_with: [gateway, keeper],
    link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
