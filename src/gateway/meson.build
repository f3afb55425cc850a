gateway_sources += files(
  'audit_file.c', 'confine.c', 'connection.c', 'destination.c', 'dial.c', 'dns/host_files.c', 'dns/lookup.c',
  'dns/pins.c', 'dns/records.c', 'dns/resolver.c', 'dns/server.c', 'dns/service.c', 'dns/settings.c', 'dns/wire.c',
  'explicit_proxy.c', 'finish.c', 'flow.c', 'gateway.c', 'http/body.c', 'http/engine1.c',
  'http/engine2.c', 'http/exchange.c', 'http/held.c', 'http/hooks.c', 'http/http1.c', 'http/link.c', 'http/override.c', 'http/range.c',
  'http/request.c', 'http/response.c', 'http/session.c', 'http/signature.c', 'http/stream2.c',
  'http/transfer.c', 'http/unknown.c', 'http/write_back.c', 'listener.c', 'liveness.c', 'protocol.c', 'relay.c', 'report.c',
  'scrub/blocks.c', 'scrub/decoder.c', 'scrub/encoded.c', 'scrub/filter.c', 'scrub/grpc.c', 'scrub/holdback.c',
  'scrub/patterns.c', 'scrub/replacer.c', 'scrub/search.c', 'scrub/view.c', 'scrub/websocket.c', 'sniff.c', 'tls/ca.c',
  'tls/guest_trust.c', 'tls/java_store.c', 'tls/nss_store.c', 'tls/terminate.c', 'tls/tls.c', 'udp.c', 'update.c',
)
gateway_libraries = []
foreach name : ['libevent_core', 'libcares', 'openssl', 'libnghttp2', 'zlib', 'libbrotlidec', 'libzstd']
  gateway_libraries += dependency(name)
endforeach
if meson.get_compiler('c').has_function('nghttp2_option_set_stream_reset_rate_limit', dependencies: gateway_libraries)
  gateway_libraries += declare_dependency(compile_args: '-DHAS_RESET_LIMIT')
endif
helpers += {'gateway': {'main': files('main.c'), 'sources': gateway_sources, 'libraries': gateway_libraries}}
