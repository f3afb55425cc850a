common_sources += files(
  'agent_protocol.c', 'aliases.c', 'callers_agent.c', 'callers_file.c', 'client_config.c', 'facts.c', 'host_pattern.c',
  'key.c', 'kind.c',
)
inner_sources += files('known_hosts.c', 'servers.c')
gateway_sources += files('judge.c', 'signature.c')
