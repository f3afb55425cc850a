agent_sources = files(
  'agent.c', 'builtin.c', 'command.c', 'files.c', 'machine.c', 'machine_tree.c', 'main.c', 'pod.c', 'port.c',
  'porter.c', 'probe.c', 'stash.c', 'tasks.c', 'trust.c', 'user.c', 'write_file.c',
)
# All that it takes from other folders.
agent_sources += capture_sources + channel_sources + files(
  '../base/account.c', '../base/attributes.c', '../base/buf.c', '../base/draft.c', '../base/error.c', '../base/fd.c',
  '../base/flush.c', '../base/macro.c', '../base/message.c', '../base/mirror.c', '../base/pack.c', '../base/path.c',
  '../base/poller.c', '../base/span.c', '../base/strv.c', '../base/talk.c', '../base/text.c', '../base/tree.c',
  '../base/wire.c', '../link/pump.c', '../policy/address.c',
)
