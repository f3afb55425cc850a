common_sources += files('value_forms.c', 'value_mask.c', 'value_swaps.c')
