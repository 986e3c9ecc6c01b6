/* Making a host's ranks one P2P domain, in whatever memory. Some machines report access and then
 * lose or corrupt what is written, so each rank writes a pattern into every region, and each
 * region's owner checks it. Each then reads the others' regions too. These are the parts of those
 * stages. */
#pragma once

#include "core/comm/paths/path.h"

/* Random, and never 0. */
uint64_t gpu_domain_pattern(const struct member *member);

/* Fails unless regions can pass between the ranks. */
gyre_status gpu_domain_check_links(gyre_comm *comm, struct error *error);

/* These take an application's thread. The P2P domain is the host, unless the rank `is_alone`. */
gyre_status gpu_domain_install(gyre_comm *comm, bool is_alone, enum gpu_link link,
                               struct error *error);
gyre_status gpu_domain_probe(gyre_comm *comm, uint64_t pattern, struct error *error);
gyre_status gpu_domain_attach(gyre_comm *comm, struct error *error);
gyre_status gpu_domain_check_writes(gyre_comm *comm, struct error *error);
gyre_status gpu_domain_check_reads(gyre_comm *comm, struct error *error);

/* A row's `explain`. */
void gpu_domain_explain(enum path_id id, const struct peer *peer, struct error *why_not);
