capture_sources = files(
  'capture.c', 'lock.c', 'mute.c', 'netfilter.c', 'netlink.c', 'nftables.c', 'parcel.c', 'traffic.c',
)
