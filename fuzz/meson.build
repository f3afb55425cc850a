# Each is NAME.c, with its first inputs in seeds/NAME.
fuzzers = [
  'aws', 'challenge', 'channel', 'config', 'config_edit', 'decoder', 'dns', 'encoded', 'env_file', 'foreign', 'frames',
  'git_config', 'git_index', 'git_names', 'git_objects', 'git_push', 'git_refs', 'github_graphql', 'github_rest',
  'held_notes', 'http1_body', 'http1_head', 'ignore', 'json_scan', 'kubernetes', 'login', 'manifest', 'messages',
  'minted', 'name', 'nss_store', 'override', 'pack', 'postgres', 'proxy', 'range', 'redact', 'reference', 'remote',
  'rootfs_delta', 'rule', 'scrub', 'serve', 'shell_words', 'sniff', 'ssh', 'stand_in', 'sync', 'terminal', 'text',
  'tunnel_packet', 'undo_journal', 'unified', 'units', 'unpack', 'url_path', 'vet',
]
guest_sources = {'rootfs_delta': files('../src/backend/kubernetes/guest/rootfs_delta.c')}

foreach name : fuzzers
  executable(name, name + '.c', guest_sources.get(name, []), include_directories: includes, link_with: all_parts,
    dependencies: all_libraries, link_args: '-fsanitize=fuzzer', build_by_default: false)
endforeach
