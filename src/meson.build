# Each folder lists its own sources. The executables are declared here, so that they find each other in the build tree.

foreach folder : ['base', 'policy', 'spec', 'store', 'capture', 'channel', 'link', 'terminal']
  subdir(folder)
endforeach
yaml = dependency('yaml-0.1')
filter_compiler = executable('compile-filters', 'seccomp/compile.c', 'base/span.c',
  include_directories: includes, dependencies: dependency('libseccomp'))
filters = custom_target('filters', output: 'filters.c', command: filter_compiler, capture: true)
common = static_library('common', base_sources, policy_sources, spec_sources, store_sources, capture_sources,
  channel_sources, link_sources, filters, include_directories: includes, dependencies: yaml,
  gnu_symbol_visibility: 'hidden')

foreach folder : ['host', 'backend', 'gateway', 'keeper', 'agent', 'image', 'tree', 'vm', 'cluster', 'lib', 'remote',
                  'cli', 'serve']
  subdir(folder)
endforeach

terminal = static_library('terminal', terminal_sources, include_directories: includes)
libhushbox = static_library('hushbox-unsealed', lib_sources, objects: common.extract_all_objects(recursive: false),
  include_directories: includes, dependencies: yaml, gnu_symbol_visibility: 'hidden')
version_script = meson.project_source_root() / 'packaging/library/libhushbox.map'
shared_library('hushbox', link_whole: libhushbox, dependencies: yaml, soversion: 0, install: true,
  link_args: '-Wl,--version-script=' + version_script, link_depends: version_script)
custom_target('libhushbox.a', input: libhushbox, output: 'libhushbox.a', install: true,
  install_dir: get_option('libdir'), command: [find_program('../scripts/seal-archive'), '@INPUT@', '@OUTPUT@'])
cli = executable('hushbox', cli_sources, 'cli/delegate.c', include_directories: includes,
  link_with: [terminal, libhushbox], install: true)
custom_target('manual', output: 'share', command: [find_program('../scripts/write-manual'), cli, '@OUTPUT@'],
  install: true, install_dir: '.')

helpers = {
  'gateway': ['gateway/main.c', gateway, gateway_libraries],
  'keeper': ['keeper/main.c', keeper, []],
  'image': ['image/main.c', image, image_libraries],
  'tree': ['tree/main.c', tree, []],
  'vm': [vm_sources, backend, dependency('libarchive')],
  'cluster': ['cluster/main.c', cluster, dependency('jansson')],
  'remote': [remote_sources, libhushbox, []],
  'serve': [cli_sources + serve_sources + documents, [terminal, libhushbox], serve_libraries],
}
foreach name, parts : helpers
  executable('hushbox-' + name, parts[0], link_with: parts[1], dependencies: parts[2], include_directories: includes,
    install: true, install_dir: helper_dir)
endforeach

# The agent must run in any guest, so it is static. The sanitizers need glibc and its loader, which only a guest
# without an image has.
# musl comes without the kernel's headers.
machine = run_command(meson.get_compiler('c').cmd_array(), '-dumpmachine', check: true).stdout().strip()
kernel_headers = ['-idirafter', '/usr/include', '-idirafter', '/usr/include' / machine]
custom_target('hushbox-agent', input: agent_sources, output: 'hushbox-agent',
  depend_files: files('agent/command.h', 'channel/channel.h'), depends: common,
  command: [find_program('musl-gcc'), '-std=gnu11', '-O2', '-static', '-s', '-D_GNU_SOURCE', '-Wall', '-Wextra',
            warnings, hardening, get_option('werror') ? '-Werror' : [], '-I' + meson.current_source_dir(),
            '-I' + meson.project_source_root() / 'include', '-DHUSHBOX_VERSION="@0@"'.format(meson.project_version()),
            kernel_headers, '-ffunction-sections', '-Wl,--gc-sections', '@INPUT@', '-o', '@OUTPUT@'],
  install: true, install_dir: helper_dir, install_mode: 'rwxr-xr-x')
if is_sanitized
  executable('hushbox-agent-sanitized', agent_sources, include_directories: includes, install: true,
    install_dir: helper_dir)
endif
