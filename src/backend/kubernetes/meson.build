common_sources += files('caller.c', 'helper_protocol.c', 'options.c')
inner_sources += files('keeper.c', 'protocol.c', 'rootfs_delta.c')
agent_sources += files(
  'guest/network_lock.c', 'guest/pod.c', 'guest/probe.c', 'guest/rootfs_delta.c', 'guest/sidecar.c', 'protocol.c',
)
kubernetes_helper_sources = files(
  'helper/admitted.c', 'helper/check.c', 'helper/kubeconfig.c', 'helper/kubectl.c', 'helper/manifest.c',
  'helper/place.c', 'helper/pod_spec.c', 'helper/probe.c', 'helper/start.c', 'helper/status.c',
)
helpers += {
  'kubernetes': {'main': files('helper/main.c'), 'sources': kubernetes_helper_sources,
                 'libraries': dependency('jansson')},
}
