common_sources += files(
  'encoded_search.c', 'guess.c', 'kind.c', 'placeholder.c', 'random_blocks.c', 'redact.c', 'source.c', 'storable.c',
  'variables.c',
)

# The kinds. What runs in the gateway is linked only there, so it may use the gateway's libraries.
common_sources += files('brokered/kind.c', 'mounted/kind.c')
gateway_sources += files('hook.c', 'brokered/credential_header.c', 'brokered/hooks.c')
