# Each folder may include only those that are named before it.

base_sources = files(
  'base/account.c', 'base/buf.c', 'base/encoding.c', 'base/error.c', 'base/fd.c', 'base/helper.c', 'base/landlock.c',
  'base/macro.c', 'base/message.c', 'base/pack.c', 'base/path.c', 'base/poller.c', 'base/process.c', 'base/secret.c',
  'base/span.c', 'base/strv.c', 'base/text.c', 'base/tree.c', 'base/wire.c',
)
base_sources += files('base/mirror.c', 'base/talk.c')
policy_sources = files(
  'policy/address.c', 'policy/name.c', 'policy/policy.c', 'policy/ranges.c', 'policy/rule.c', 'policy/show.c',
  'policy/url_path.c', 'policy/blocks.c',
)
spec_sources = files(
  'spec/compile.c', 'spec/config.c', 'spec/env_file.c', 'spec/machine.c', 'spec/options.c', 'spec/own_addresses.c',
  'spec/placeholder.c', 'spec/proxy.c', 'spec/reference.c', 'spec/set.c', 'spec/source.c', 'spec/spec.c',
  'spec/syntax.c', 'spec/units.c', 'spec/variables.c',
)
spec_sources += files('spec/host.c', 'spec/pod.c')
link_sources = files('link/facts.c', 'link/link.c', 'link/pump.c')
store_sources = files(
  'store/database.c', 'store/disk.c', 'store/folder.c', 'store/item.c', 'store/journal.c', 'store/output.c',
  'store/owners.c', 'store/state.c', 'store/status.c', 'store/store.c', 'store/template.c',
)
channel_sources = files(
  'capture/capture.c', 'capture/lock.c', 'capture/netfilter.c', 'capture/netlink.c', 'capture/nftables.c',
  'capture/parcel.c', 'capture/traffic.c', 'channel/carrier.c', 'channel/channel.c',
)
gateway_sources = files(
  'gateway/confine.c', 'gateway/connection.c', 'gateway/destination.c', 'gateway/dial.c', 'gateway/dns/lookup.c',
  'gateway/dns/pins.c', 'gateway/dns/resolver.c', 'gateway/dns/server.c', 'gateway/dns/wire.c',
  'gateway/explicit_proxy.c', 'gateway/flow.c', 'gateway/gateway.c', 'gateway/http/engine1.c', 'gateway/http/engine2.c',
  'gateway/http/exchange.c', 'gateway/http/head.c', 'gateway/http/http1.c', 'gateway/http/link.c',
  'gateway/http/request.c', 'gateway/http/response.c', 'gateway/http/session.c', 'gateway/http/stream2.c',
  'gateway/http/swap.c', 'gateway/http/transfer.c', 'gateway/listener.c', 'gateway/relay.c', 'gateway/report.c',
  'gateway/scrub/decoder.c', 'gateway/scrub/filter.c', 'gateway/scrub/grpc.c', 'gateway/scrub/patterns.c',
  'gateway/scrub/replacer.c', 'gateway/scrub/websocket.c', 'gateway/sniff.c', 'gateway/tls/ca.c', 'gateway/tls/roots.c',
  'gateway/tls/terminate.c', 'gateway/tls/tls.c', 'gateway/udp.c', 'gateway/update.c',
)
keeper_sources = files(
  'keeper/backend/backend.c', 'keeper/backend/jail/cgroup.c', 'keeper/backend/jail/cgroup_place.c',
  'keeper/backend/jail/confine.c', 'keeper/backend/jail/ids.c', 'keeper/backend/jail/image.c',
  'keeper/backend/jail/jail.c', 'keeper/backend/jail/layers.c', 'keeper/backend/jail/mounts.c',
  'keeper/backend/jail/plan.c', 'keeper/backend/jail/setup.c', 'keeper/backend/jail/system.c',
  'keeper/backend/jail/toolchains.c', 'keeper/backend/jail/view.c', 'keeper/backend/jail/watch.c',
  'keeper/backend/jail/workspace.c', 'keeper/backend/vm/layout.c', 'keeper/backend/vm/qemu.c', 'keeper/backend/vm/vm.c',
  'keeper/carried.c', 'keeper/clients.c', 'keeper/commands.c', 'keeper/describe.c', 'keeper/doctor.c',
  'keeper/gateway_link.c', 'keeper/host/git.c', 'keeper/host/git_config.c', 'keeper/host/git_index.c',
  'keeper/host/redact.c', 'keeper/host/survey.c', 'keeper/learn.c', 'keeper/network.c', 'keeper/ports.c',
  'keeper/provision.c', 'keeper/records.c', 'keeper/sandbox.c', 'keeper/spare_ids.c', 'keeper/update.c',
)
keeper_sources += files('keeper/backend/ssh/slot.c', 'keeper/backend/ssh/ssh.c', 'keeper/relay.c', 'keeper/sync.c')
keeper_sources += files('keeper/backend/kubernetes/kubernetes.c', 'keeper/backend/kubernetes/stash.c')
lib_sources = files(
  'lib/builtin.c', 'lib/changes.c', 'lib/doctor.c', 'lib/files.c', 'lib/grant.c', 'lib/grant_check.c', 'lib/images.c',
  'lib/launch.c', 'lib/listing.c', 'lib/machine.c', 'lib/monitor.c', 'lib/policy.c', 'lib/process.c', 'lib/sandbox.c',
  'lib/show.c', 'lib/spec.c', 'lib/stored_spec.c', 'lib/update.c', 'lib/values.c', 'lib/volumes.c',
)
lib_sources += files('lib/cluster.c', 'lib/remote.c')
cli_sources = files(
  'cli/arguments.c', 'cli/attach.c', 'cli/completion.c', 'cli/help.c', 'cli/main.c', 'cli/manual.c', 'cli/output.c',
  'cli/run.c', 'cli/sandboxes.c', 'cli/store.c', 'cli/tools.c',
)

yaml = dependency('yaml-0.1')
gateway_libraries = []
foreach name : ['libevent_core', 'libcares', 'openssl', 'libnghttp2', 'zlib', 'libbrotlidec', 'libzstd']
  gateway_libraries += dependency(name)
endforeach
keeper_libraries = [dependency('libmd'), dependency('threads')]

filter_compiler = executable('compile-filters', 'seccomp/compile.c', 'base/span.c',
  include_directories: includes, dependencies: dependency('libseccomp'))
filters = custom_target('filters', output: 'filters.c', command: filter_compiler, capture: true)

common = static_library('common', base_sources, policy_sources, spec_sources, store_sources, channel_sources,
  link_sources, filters, include_directories: includes, dependencies: yaml, gnu_symbol_visibility: 'hidden')

libhushbox = static_library('hushbox-unsealed', lib_sources, objects: common.extract_all_objects(recursive: false),
  include_directories: includes, dependencies: yaml, gnu_symbol_visibility: 'hidden')
version_script = meson.project_source_root() / 'packaging/library/libhushbox.map'
shared_library('hushbox', link_whole: libhushbox, dependencies: yaml, soversion: 0, install: true,
  link_args: '-Wl,--version-script=' + version_script, link_depends: version_script)
custom_target('libhushbox.a', input: libhushbox, output: 'libhushbox.a', install: true,
  install_dir: get_option('libdir'), command: [find_program('../scripts/seal-archive'), '@INPUT@', '@OUTPUT@'])
cli = executable('hushbox', cli_sources, 'cli/delegate.c', include_directories: includes, link_with: libhushbox,
  install: true)
custom_target('manual', output: 'share', command: [find_program('../scripts/write-manual'), cli, '@OUTPUT@'],
  install: true, install_dir: '.')

gateway = static_library('gateway', gateway_sources, include_directories: includes, dependencies: gateway_libraries,
  link_with: common)
executable('hushbox-gateway', 'gateway/main.c', include_directories: includes, link_with: gateway,
  dependencies: gateway_libraries, install: true, install_dir: helper_dir)

keeper = static_library('keeper', keeper_sources, include_directories: includes, dependencies: keeper_libraries,
  link_with: common)
executable('hushbox-keeper', 'keeper/main.c', include_directories: includes, link_with: keeper,
  install: true, install_dir: helper_dir)

# The executables are declared here, so that they find each other in the build tree too.
subdir('image')
executable('hushbox-image', 'image/main.c', include_directories: includes, link_with: image,
  dependencies: image_libraries, install: true, install_dir: helper_dir)

subdir('tree')
executable('hushbox-tree', 'tree/main.c', include_directories: includes, link_with: tree,
  install: true, install_dir: helper_dir)

vm_sources = files(
  'vm/boot.c', 'vm/initramfs.c', 'vm/kernel.c', 'vm/main.c', 'vm/modules.c', 'vm/package.c', 'vm/parts.c',
  'vm/program.c',
)
executable('hushbox-vm', vm_sources, include_directories: includes, link_with: keeper,
  dependencies: dependency('libarchive'), install: true, install_dir: helper_dir)

remote_sources = files('remote/far.c', 'remote/main.c', 'remote/near.c', 'remote/session.c', 'remote/ssh.c')
executable('hushbox-remote', remote_sources, include_directories: includes, link_with: libhushbox,
  install: true, install_dir: helper_dir)

cluster = static_library('cluster', 'cluster/admitted.c', 'cluster/status.c', include_directories: includes,
  dependencies: dependency('jansson'), link_with: common)
executable('hushbox-cluster', 'cluster/check.c', 'cluster/kubectl.c', 'cluster/main.c', 'cluster/manifest.c',
  'cluster/place.c', 'cluster/probe.c', 'cluster/start.c', include_directories: includes, link_with: cluster,
  dependencies: dependency('jansson'), install: true, install_dir: helper_dir)

subdir('serve')
executable('hushbox-serve', cli_sources, serve_sources, documents, include_directories: includes,
  link_with: libhushbox, dependencies: serve_libraries, install: true, install_dir: helper_dir)

# The agent must run in any guest, so it is static. The sanitizers need glibc and its loader, which only a guest
# without an image has.
agent_sources = files(
  'agent/agent.c', 'agent/builtin.c', 'agent/command.c', 'agent/files.c', 'agent/machine.c',
  'agent/machine_tree.c', 'agent/main.c', 'agent/pod.c', 'agent/port.c', 'agent/porter.c', 'agent/probe.c',
  'agent/stash.c', 'agent/user.c',
) + channel_sources + files(
  'base/account.c', 'base/buf.c', 'base/error.c', 'base/fd.c', 'base/macro.c', 'base/message.c', 'base/pack.c',
  'base/path.c', 'base/poller.c', 'base/span.c', 'base/strv.c', 'base/text.c', 'base/tree.c', 'base/wire.c',
  'base/mirror.c', 'base/talk.c', 'link/pump.c', 'policy/address.c',
)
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
