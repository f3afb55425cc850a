keeper_sources = files(
  'carried.c', 'clients.c', 'commands.c', 'describe.c', 'doctor.c', 'ending.c', 'gateway_files.c', 'gateway_link.c', 'learn.c',
  'network.c', 'ports.c', 'presence.c', 'provision/git.c', 'provision/git_helper.c', 'provision/give.c',
  'provision/provision.c', 'provision/registries.c', 'records.c', 'refresh.c', 'relay.c', 'sandbox.c', 'sync_queue.c',
  'update.c',
)
keeper = static_library('keeper', keeper_sources, include_directories: includes, link_with: backend)
