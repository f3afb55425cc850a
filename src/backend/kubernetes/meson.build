common_sources += files('caller.c', 'helper_protocol.c', 'options.c')
inner_sources += files('keeper.c', 'protocol.c', 'rootfs_delta.c')
agent_sources += files('guest/network.c', 'guest/pod.c', 'guest/rootfs_delta.c', 'protocol.c')
kubernetes_helper_sources = files(
  'helper/kubectl.c', 'helper/manifest.c', 'helper/object.c', 'helper/place.c', 'helper/start.c',
)
helpers += {
  'kubernetes': {'main': files('helper/main.c'), 'sources': kubernetes_helper_sources,
                 'libraries': dependency('jansson')},
}
