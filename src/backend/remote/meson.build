common_sources += files('protocol.c', 'remote.c')
inner_sources += files('keeper.c', 'multiplexer.c', 'sync_job.c', 'workspace_copy.c')
agent_sources += files('multiplexer.c', 'protocol.c')
remote_client_sources = [] # define remote_client_main()
