common_sources += files('facts.c', 'multiplexer.c', 'remote.c')
inner_sources += files('workspace_copy.c')
agent_sources += files('multiplexer.c')
