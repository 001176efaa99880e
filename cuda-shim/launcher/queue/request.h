// What the job asks for. lib/scheduling/request.ts puts it in variables that begin with _VGPU_QUEUE_.
#pragma once

#include "machine/notice.h"

struct allowed_card {
  struct uuid uuid;
  int index;
  uint64_t bytes;
  char visible_as[UUID_TEXT]; // in CUDA_VISIBLE_DEVICES
};

struct request {
  const char *folder, *ledger, *library_folders, *size_text;
  const char *view; // the same for launchers that see the same cards, and so can share a leader
  const char *node, *leader_script, *health_folder;
  char **environment; // the command's
  memory_limit size;
  uint64_t enclosing;
  unsigned cards_wanted, machine_card_count, card_count;
  struct allowed_card cards[NOTICE_CARDS];
  unsigned healthy_card_count; // of the machine, at the arrival
  bool has_stale_indices;      // that count has changed since, so CUDA may number the cards otherwise
  int priority;
  bool is_preemptible;
  uint64_t arrival_ns, grace_ns;
  uint64_t wait_ns; // UINT64_MAX for no end
  int events_fd;    // for the API, in place of lines on stderr; or -1
};

extern struct request request;

void request_read(char **environment);
