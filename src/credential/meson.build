common_sources += files(
  'encoded_search.c', 'guess.c', 'kind.c', 'placeholder.c', 'random_blocks.c', 'redact.c', 'source.c', 'storable.c',
  'variables.c',
)
gateway_sources += files('hook.c', 'mention.c')

# What runs in the gateway is linked only there, so it may use the gateway's libraries.
subdir('aws')
subdir('brokered')
subdir('foreign')
subdir('git_push')
subdir('github')
subdir('login')
subdir('minted')
subdir('mounted')
subdir('postgres')
subdir('ssh')
