cmocka = dependency('cmocka', required: false, disabler: true)
compressors = [dependency('zlib'), dependency('libzstd'), dependency('libbrotlienc', required: false, disabler: true)]
scarce_memory = ['-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strndup']
scarce_descriptors = ['-Wl,--wrap=open64,--wrap=openat64,--wrap=access']

# Each is PATH.c, in the folder that src/ has for its subject. It may name `sources`, `libraries` and `link_args`.
unit_tests = {
  'backend/contract': {},
  'backend/jail/plan': {'link_args': scarce_memory},
  'backend/jail/layout': {'link_args': ['-Wl,--wrap=listing_read']},
  'backend/kubernetes/helper': {},
  'backend/kubernetes/rootfs_delta': {
    'sources': files('../../src/backend/kubernetes/guest/rootfs_delta.c'),
    'link_args': ['-Wl,--wrap=listing_read'],
  },
  'backend/protocols': {},
  'backend/vm/migration': {},
  'base/base': {},
  'base/files': {},
  'base/json_scan': {},
  'base/json_writer': {},
  'base/process': {},
  'base/walk': {},
  'cli/terminal': {},
  'credential/aws': {},
  'credential/git_push': {},
  'credential/github': {},
  'credential/postgres_kind': {},
  'credential/postgres_login': {},
  'credential/foreign': {},
  'credential/login': {},
  'credential/minted': {},
  'credential/ssh': {},
  'gateway/allocation': {'link_args': scarce_memory},
  'gateway/confine': {},
  'gateway/dns': {},
  'gateway/exchange': {},
  'gateway/filter': {'libraries': compressors},
  'gateway/hooks': {'link_args': ['-Wl,--wrap=credential_hooks_at,--wrap=event_add_ms']},
  'gateway/http1': {},
  'gateway/replacer': {},
  'gateway/sniff': {},
  'image/image': {},
  'keeper/clients': {},
  'keeper/jobs': {},
  'keeper/life': {},
  'lib/allocation': {'link_args': scarce_memory},
  'lib/environment': {},
  'lib/grant': {},
  'lib/spec': {},
  'lib/stored_spec': {},
  'policy/blocks': {},
  'policy/policy': {},
  'proto/channel': {},
  'proto/messages': {},
  'proto/tree_stream': {},
  'spec/config_edit': {},
  'spec/shell_words': {},
  'spec/spec': {},
  'store/run_record': {},
  'workspace/env_files': {},
  'workspace/commit_guard': {},
  'workspace/git': {},
  'workspace/git_blob': {},
  'workspace/git_refs': {},
  'workspace/judge': {},
  'workspace/path_table': {},
  'workspace/held': {},
  'workspace/shortage': {'link_args': scarce_memory + scarce_descriptors},
  'workspace/stand_in': {},
  'workspace/sync': {},
  'workspace/undo': {'link_args': ['-Wl,--wrap=undo_name_path,--wrap=undo_journal_settle']},
  'workspace/value_mask': {},
  'workspace/vet': {},
  'workspace/vet_index': {},
}

foreach path, needs : unit_tests
  name = path.replace('/', '-')
  program = executable('test-' + name, path + '.c', needs.get('sources', []), include_directories: includes,
    link_with: all_parts, dependencies: [cmocka, all_libraries, needs.get('libraries', [])],
    c_args: '-Wno-unused-parameter', link_args: needs.get('link_args', []), build_by_default: false)
  test(name, program, timeout: 300)
endforeach

test('spec-option_rows', find_program('spec/option_rows.py'), timeout: 300,
  args: [meson.project_source_root(), meson.get_compiler('c').cmd_array()])

github_driver = executable('github-driver', 'credential/github_driver.c', include_directories: includes,
  link_with: all_parts, dependencies: all_libraries, build_by_default: false)
test('credential-github_graphql', find_program('node', required: false, disabler: true), timeout: 300,
  args: [files('credential/github_graphql.js'), github_driver])
