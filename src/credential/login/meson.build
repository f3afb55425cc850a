common_sources += files('expiry.c', 'file.c', 'issuers.c', 'kind.c', 'tokens.c')
inner_sources += files('host_file.c')
gateway_sources += files('oauth.c', 'paths.c')
