common_sources += files('value_forms.c', 'value_mask.c', 'value_swaps.c')
inner_sources += files(
  'draft.c', 'format_env.c', 'format_flow.c', 'format_git.c', 'format_logins.c', 'format_pem.c', 'format_settings.c',
  'format_xml.c', 'format_yaml.c', 'formats.c', 'harmless.c', 'sift.c', 'stand_in.c',
)
