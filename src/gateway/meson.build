gateway_sources += files(
  'confine.c', 'connection.c', 'destination.c', 'dial.c', 'dns/lookup.c', 'dns/pins.c', 'dns/resolver.c',
  'dns/server.c', 'dns/settings.c', 'dns/wire.c', 'finish.c', 'flow.c', 'gateway.c', 'http/engine1.c', 'http/engine2.c',
  'http/exchange.c', 'http/held.c', 'http/hooks.c', 'http/http1.c', 'http/http2.c', 'http/override.c', 'http/range.c',
  'http/request.c', 'http/session.c', 'http/signature.c', 'http/unknown.c', 'misfit.c', 'protocol.c', 'push_watch.c',
  'relay.c', 'report.c', 'scrub/decoder.c', 'scrub/encoded.c', 'scrub/filter.c', 'scrub/holdback.c', 'scrub/replace.c',
  'scrub/replacer.c', 'scrub/text_search.c', 'scrub/text_view.c', 'ssh_filter.c', 'tls/ca.c', 'tls/guest_trust.c',
  'tls/tls.c', 'udp.c', 'update.c',
)
gateway_sources += files(
  'postgres/engine.c', 'postgres/guest_login.c', 'postgres/guest_tls.c', 'postgres/login.c', 'postgres/messages.c',
  'postgres/results.c', 'postgres/rows.c', 'postgres/server_login.c', 'postgres/targets.c',
)
gateway_sources += files('http/own_request.c', 'login/hooks.c', 'login/refresh.c')
gateway_libraries = []
foreach name : ['libevent_core', 'libcares', 'openssl', 'libnghttp2', 'zlib', 'libbrotlidec', 'libzstd']
  gateway_libraries += dependency(name)
endforeach
if meson.get_compiler('c').has_function('nghttp2_option_set_stream_reset_rate_limit', dependencies: gateway_libraries)
  gateway_libraries += declare_dependency(compile_args: '-DHAS_RESET_LIMIT')
endif
helpers += {'gateway': {'main': files('main.c'), 'sources': gateway_sources, 'libraries': gateway_libraries}}
