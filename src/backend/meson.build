backend_sources = files(
  'backend.c', 'jail/cgroup.c', 'jail/cgroup_inherit.c', 'jail/cgroup_place.c', 'jail/confine.c', 'jail/ids.c',
  'jail/image.c', 'jail/jail.c', 'jail/layers.c', 'jail/memory_bound.c', 'jail/mounts.c', 'jail/outputs.c',
  'jail/plan.c', 'jail/setup.c', 'jail/system.c', 'jail/toolchains.c', 'jail/trust.c', 'jail/view.c', 'jail/watch.c',
  'jail/workspace.c', 'kubernetes/kubernetes.c', 'kubernetes/stash.c', 'spare_ids.c', 'ssh/slot.c', 'ssh/ssh.c',
  'sync.c', 'vm/layout.c', 'vm/migration.c', 'vm/qemu.c', 'vm/vm.c',
)
backend = static_library('backend', backend_sources, include_directories: includes,
  dependencies: dependency('threads'), link_with: host)
