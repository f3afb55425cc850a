common_sources += files(
  'channel.c', 'frame_io.c', 'helper.c', 'message.c', 'tree_stream.c', 'tunnel_packet.c',
)
agent_sources += files('channel.c', 'frame_io.c', 'message.c', 'tree_stream.c', 'tunnel_packet.c')
