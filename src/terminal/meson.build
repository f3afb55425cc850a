terminal_sources = files('filter.c', 'lexer.c', 'modes.c')
