inner_sources += files(
  'clients.c', 'commands.c', 'describe.c', 'doctor.c', 'ending.c', 'gateway_files.c', 'gateway_link.c', 'learn.c',
  'network.c', 'ports.c', 'presence.c', 'provision/git.c', 'provision/git_helper.c', 'provision/give.c',
  'provision/provision.c', 'provision/registries.c', 'records.c', 'refresh.c', 'relay.c', 'sandbox.c', 'sync_queue.c',
  'tunnel.c', 'update.c',
)
helpers += {'keeper': {'main': files('main.c')}}
