cmocka = dependency('cmocka', required: false, disabler: true)
compressors = [dependency('zlib'), dependency('libzstd'), dependency('libbrotlienc', required: false, disabler: true)]

foreach name : ['base', 'channel', 'config_edit', 'confine', 'dns', 'env_files', 'exchange', 'files', 'filter', 'host',
                'http1', 'image', 'migration', 'policy', 'replacer', 'shell_words', 'sniff', 'spec']
  program = executable('test-' + name, name + '.c', include_directories: includes, link_with: [gateway, keeper, image],
    dependencies: [cmocka, name == 'filter' ? compressors : []], c_args: '-Wno-unused-parameter',
    build_by_default: false)
  test(name, program, timeout: 300)
endforeach

foreach name, sources : {'blocks': [], 'cluster': [], 'git_refs': files('../../src/tree/git_refs.c'),
                         'stash': files('../../src/agent/stash.c')}
  program = executable('test-' + name, name + '.c', sources, include_directories: includes, link_with: cluster,
    dependencies: [cmocka, dependency('jansson')], c_args: '-Wno-unused-parameter', build_by_default: false)
  test(name, program, timeout: 300)
endforeach

scarce_link_args = '-Wl,--wrap=malloc,--wrap=calloc,--wrap=realloc,--wrap=reallocarray,--wrap=strndup'

program = executable('test-allocation', 'allocation.c', include_directories: includes, link_with: gateway,
  dependencies: [cmocka, gateway_libraries], c_args: '-Wno-unused-parameter', build_by_default: false,
  link_args: scarce_link_args)
test('allocation', program, timeout: 300)

program = executable('test-plan', 'plan.c', include_directories: includes, link_with: backend, dependencies: cmocka,
  c_args: '-Wno-unused-parameter', build_by_default: false, link_args: scarce_link_args)
test('plan', program, timeout: 300)

program = executable('test-shortage', 'shortage.c', include_directories: includes, link_with: [backend, tree],
  dependencies: cmocka, c_args: '-Wno-unused-parameter', build_by_default: false,
  link_args: [scarce_link_args, '-Wl,--wrap=open64,--wrap=openat64,--wrap=access,--wrap=opendir'])
test('shortage', program, timeout: 300)

program = executable('test-terminal', 'terminal.c', include_directories: includes, link_with: [terminal, common],
  dependencies: cmocka, c_args: '-Wno-unused-parameter', build_by_default: false)
test('terminal', program, timeout: 300)
