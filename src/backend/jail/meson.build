common_sources += files('caller.c')
inner_sources += files(
  'cgroup.c', 'cgroup_inherit.c', 'cgroup_place.c', 'confine.c', 'ids.c', 'image.c', 'keeper.c', 'layers.c',
  'memory_bound.c', 'mounts.c', 'outputs.c', 'plan.c', 'setup.c', 'system.c', 'toolchains.c', 'trust.c', 'view.c',
  'watch.c', 'workspace.c',
)
