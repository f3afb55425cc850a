cluster_sources = files(
  'admitted.c', 'check.c', 'kubeconfig.c', 'kubectl.c', 'manifest.c', 'place.c', 'pod_spec.c', 'probe.c', 'start.c',
  'status.c',
)
cluster = static_library('cluster', cluster_sources, include_directories: includes,
  dependencies: [dependency('jansson'), yaml], link_with: common)
