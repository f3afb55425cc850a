inner_sources += files(
  'clients.c', 'commands.c', 'cp_job.c', 'describe.c', 'doctor.c', 'gateway_link.c', 'guest_link.c', 'held_watch.c',
  'life.c', 'loop.c', 'network.c', 'ports.c', 'presence.c', 'provision/git.c', 'provision/git_remotes.c',
  'provision/give.c', 'provision/provision.c', 'provision/registries.c', 'provision/ssh.c', 'records.c', 'refresh.c',
  'relay.c', 'sandbox.c', 'signing_key.c', 'ssh_relay.c', 'sync.c', 'tunnel.c', 'update.c', 'view_link.c',
)
inner_sources += files('logins.c')
helpers += {'keeper': {'main': files('main.c')}}
