# Chakra's format needs these. Without them the command keeps its summary and its time line.
protoc_c = find_program('protoc-c', required: false)
chakra_deps = [dependency('libprotobuf-c', required: false),
               dependency('zlib', required: false),
               dependency('jansson', required: false)]
have_chakra = protoc_c.found()
foreach library : chakra_deps
  have_chakra = have_chakra and library.found()
endforeach

trace_sources = files('clocks.c', 'paths.c', 'perfetto.c', 'rank_file.c', 'recording.c',
                      'summary.c', 'times.c', 'warning.c')
trace_commands = files('command.c')
chakra_header = []
if have_chakra
  chakra_code = custom_target('chakra-proto',
                              input: 'chakra.proto',
                              output: ['chakra.pb-c.c', 'chakra.pb-c.h'],
                              command: [protoc_c, '--proto_path=@CURRENT_SOURCE_DIR@',
                                        '--c_out=@OUTDIR@', '@INPUT@'])
  chakra_header = chakra_code[1]
  trace_sources += [chakra_code, files('exchange.c', 'export.c', 'nodes.c')]
  trace_sources += files('../replay/graph.c', '../replay/match.c', '../replay/order.c',
                         '../replay/plan.c', '../replay/reader.c', '../replay/schedule.c',
                         '../replay/workload.c')
  trace_commands += files('../replay/command.c', '../replay/player.c')
else
  chakra_deps = []
  trace_sources += files('absent.c')
endif

# The readers and writers, which call nothing in libgyre.
trace_lib = static_library('trace', trace_sources, dependencies: [common_dep, chakra_deps],
                           implicit_include_directories: false)
trace_dep = declare_dependency(link_with: trace_lib, sources: chakra_header,
                               dependencies: [common_dep, chakra_deps])
trace_commands_dep = declare_dependency(sources: trace_commands, dependencies: trace_dep)
