common_sources += files(
  'agent_frames.c', 'channel.c', 'control.c', 'cp.c', 'cp_messages.c',
  'frame.c', 'gateway_messages.c', 'guest_sockets.c', 'helper.c',
  'image_messages.c', 'job.c', 'login_messages.c', 'message.c', 'spec_message.c', 'sync_messages.c',
  'tree_messages.c', 'tree_stream.c', 'view_messages.c',
)
agent_sources += files(
  'agent_frames.c', 'channel.c', 'cp.c', 'frame.c', 'guest_sockets.c', 'message.c', 'sync_messages.c', 'tree_stream.c',
)
common_sources += files('stand_in_list.c')
agent_sources += files('stand_in_list.c')
