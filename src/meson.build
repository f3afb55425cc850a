# Each folder adds its own files to these lists. The executables are declared here, so that they find each other in the
# build tree.
common_sources = []  # libhushbox, which every program but the agent may draw on
inner_sources = []   # what helpers share, and the library does without
gateway_sources = [] # the gateway's alone
agent_sources = []   # built again, on musl
helpers = {}         # hushbox-NAME: its `main`, and perhaps `sources` and `libraries` of its own

foreach folder : ['base', 'policy', 'spec', 'proto', 'store', 'net', 'credential', 'workspace', 'agent', 'backend',
                  'gateway', 'keeper', 'image', 'lib', 'cli', 'serve']
  subdir(folder)
endforeach

yaml = dependency('yaml-0.1')
libhushbox = static_library('hushbox-unsealed', common_sources, include_directories: includes, dependencies: yaml,
  gnu_symbol_visibility: 'hidden')
version_script = meson.project_source_root() / 'packaging/library/libhushbox.map'
shared_library('hushbox', link_whole: libhushbox, dependencies: yaml, soversion: 0, install: true,
  link_args: '-Wl,--version-script=' + version_script, link_depends: version_script)
custom_target('libhushbox.a', input: libhushbox, output: 'libhushbox.a', install: true,
  install_dir: get_option('libdir'), command: [find_program('../scripts/seal-archive'), '@INPUT@', '@OUTPUT@'])

command_line = static_library('cli', cli_sources, include_directories: includes, link_with: libhushbox)
cli = executable('hushbox', 'cli/main.c', 'cli/services.c', include_directories: includes, link_with: command_line,
  install: true)
custom_target('manual', output: 'share', command: [find_program('../scripts/write-manual'), cli, '@OUTPUT@'],
  install: true, install_dir: '.')

# A program takes from an archive, and loads of the shared libraries, only what it calls.
inner = static_library('inner', inner_sources, include_directories: includes, link_with: libhushbox,
  dependencies: [dependency('libmd'), dependency('zlib'), dependency('threads')])
# All but the agent and each main(), for unit tests and fuzzers.
all_parts = [inner, command_line]
all_libraries = []
foreach name, helper : helpers
  parts = [inner, command_line]
  libraries = helper.get('libraries', [])
  if 'sources' in helper
    own = static_library(name, helper['sources'], include_directories: includes, dependencies: libraries)
    parts = [own] + parts
    all_parts += own
    all_libraries += libraries
  endif
  executable('hushbox-' + name, helper['main'], link_with: parts, dependencies: libraries,
    include_directories: includes, install: true, install_dir: helper_dir)
endforeach

# The agent must run in any guest, so it is static. musl comes without the kernel's headers.
musl_gcc = find_program('musl-gcc')
triplet = run_command(meson.get_compiler('c').cmd_array(), '-dumpmachine', check: true).stdout().strip()
musl_arguments = ['-std=gnu11', '-O2', '-D_GNU_SOURCE', '-Wall', '-Wextra', '-I' + meson.current_source_dir(),
  '-I' + meson.project_source_root() / 'include', '-DHUSHBOX_VERSION="@0@"'.format(meson.project_version()),
  '-idirafter', '/usr/include', '-idirafter', '/usr/include' / triplet]
# Nothing unwinds the agent's stack, and the tables for that would be a tenth of its size.
musl_arguments += '-fno-asynchronous-unwind-tables'
musl_arguments += warnings + hardening + (get_option('werror') ? ['-Werror'] : [])
on_musl = generator(musl_gcc, output: '@BASENAME@.o', depfile: '@BASENAME@.d',
  arguments: musl_arguments + ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'])
custom_target('hushbox-agent', output: 'hushbox-agent',
  input: on_musl.process(agent_main + agent_sources, preserve_path_from: meson.current_source_dir()),
  command: [musl_gcc, '-static', '-s', '-Wl,--gc-sections', '@INPUT@', '-o', '@OUTPUT@'],
  install: true, install_dir: helper_dir, install_mode: 'rwxr-xr-x')
# The sanitizers need glibc and its loader, which only a guest without an image has.
if is_sanitized
  executable('hushbox-agent-sanitized', agent_main, agent_sources, include_directories: includes, install: true,
    install_dir: helper_dir)
endif
