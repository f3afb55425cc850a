common_sources += files(
  'address.c', 'blocks.c', 'git_ref.c', 'name.c', 'policy.c', 'ranges.c', 'rule.c', 'show.c', 'url_path.c',
)
agent_sources += files('address.c')
