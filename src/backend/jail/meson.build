common_sources += files('caller.c')
inner_sources += files(
  'cgroup.c', 'guest_files.c', 'ids.c', 'keeper.c', 'mounts.c', 'outputs.c', 'plan.c', 'setup.c', 'toolchains.c',
  'layout.c', 'view_mount.c',
)
inner_sources += files('private_copy/private_copy.c', 'private_copy/slots.c')
