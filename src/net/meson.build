net_sources = files(
  'capture.c', 'netlink.c', 'nftables.c', 'tunnel.c',
)
common_sources += net_sources
agent_sources += net_sources
gateway_sources += files('http_head.c')
