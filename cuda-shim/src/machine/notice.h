// Notices: how groups that share no ledger learn of each other. Each GPU process and each launcher has one small file
// in the machine's folder, which it alone writes and everyone reads. It holds figures and opaque ids, never names.
//
// Releases are mixed on a machine, so the format only grows: add fields at the end of a kind's struct, with zero for
// "not given". A reader takes a shorter notice as ending in zeros, and ignores the end of a longer one.
#pragma once

#include "settings/card_limits.h"
#include "settings/machine_folder.h"
#include "settings/site.h"
#include "settings/uuid.h"

#define NOTICE_MAGIC UINT64_C(0x45544f4e55504756) // "VGPUNOTE"
#define NOTICE_SUFFIX ".notice"                   // after the id's 16 hex digits
enum { NOTICE_VERSION = 1, NOTICE_MAX_BYTES = 16384 };
enum { NOTICE_CARDS = 16, NOTICE_GROUPS = 24, NOTICE_RESERVES = 8, NOTICE_EXCEPTIONS = 32 };

// The bytes of a notice that are write-locked. The first makes it live, and a launcher's job may inherit it.
enum { LIVE_LOCK, OWNER_LOCK };

enum notice_kind { NOTICE_PROCESS = 1, NOTICE_LAUNCHER };

struct notice_header {
  uint64_t magic;
  uint64_t checksum; // of all that follows
  uint16_t version, kind;
  uint32_t bytes;
  uint64_t id;            // random, and its file's name
  uint64_t arrival_ns;    // since 1970
  uint64_t pid_namespace; // the inode of /proc/self/ns/pid; zero if unknown
  uint32_t pid;
  uint32_t spare[3];
};

struct notice_cards {
  uint64_t count;
  struct uuid uuids[NOTICE_CARDS];
};

enum turn_state {
  TURN_IDLE,
  TURN_WAITING, // it holds a launch back, and has no work on the card
  TURN_RUNNING, // it has work on the card, in its group's turn
  TURN_PASSING, // it has work on the card, out of turn
};

// What a process does about a card's time: see pacing/policy.h. Instants are since 1970.
struct notice_turn {
  uint64_t group;          // that it takes turns as; zero if it takes none
  uint64_t capped_group;   // the outermost with a compute limit that it is in; or zero
  uint64_t stated_ns;      // its state lapses soon after this
  uint64_t due_ns;         // waiting, when its limits will let it go; running, when it expects to make way
  uint64_t held_ns;        // when it last held a launch back
  uint64_t service_ns;     // the group's work, on a scale that the groups on the card keep in step
  uint64_t own_service_ns; // likewise the process's, among the group's
  uint64_t passed_ns;      // all the work that it has done out of turn
  uint64_t passed_at_ns;   // by this instant
  uint64_t longest_ns;     // the group's longest launch of late
  uint8_t state;
  uint8_t is_at_limit;         // its limits have lately held it, so it would gain nothing from more of the card
  uint8_t wants_quiet;         // it asks the others not to pass, so that it can time its kernels alone
  uint8_t is_guessing : 1;     // some of its recent work out of turn is stated only roughly
  uint8_t has_long_pauses : 1; // it has no cap, and of late has paused for long between long bursts
  uint8_t was_unpaced : 1;     // it has had a context on the card while it stated nothing
  int32_t priority;
};

// A process's part of one card. Its published use is `added_bytes - removed_bytes`. Both only grow, so that two
// readings bound the use at every moment between them.
struct notice_use {
  struct uuid uuid;
  uint64_t added_bytes;   // raised after an allocation
  uint64_t removed_bytes; // raised before a free
  uint64_t lease_bytes;   // the most that it may hold before it looks at the others again, its use included
  uint64_t asked_bytes;   // a larger lease that it is deciding on; else zero
  uint64_t asked_ns;      // since when, since 1970
  uint64_t settles_ns;    // when it will give back what it has not used, and publish its exact use; or zero
  uint64_t cap;           // a reserve that is also its group's limit, so that leases inside it may overlap; or zero
  uint64_t context_bytes; // what a context has cost it; or zero

  // Managed memory is no part of the use, since it may be on the host. NVML counts it for the card but for no process,
  // so at most `unlisted_bytes` of all processes' is on the card. Both are zero if it has none, or can't tell.
  uint64_t managed_bytes, unlisted_bytes;

  struct notice_turn turn;

  // What its use and its lease would be, had it settled when it wrote this. Both are zero unless `settles_ns` is set.
  uint64_t settled_used_bytes, settled_lease_bytes;
  uint64_t spare[2];
};

// A reserve that a process is inside. It repeats it, since the launcher's notice may go first.
struct notice_reserve {
  memory_limit size;
  uint32_t level; // its group's place in `groups`
  uint32_t cards; // a bit for each of `placed`
};

struct process_notice {
  uint32_t group_count, reserve_count, use_count;
  uint32_t nvml_pid;                               // by which NVML knows it; zero if not known
  uint64_t groups[NOTICE_GROUPS];                  // see notice_group_id; outermost first
  struct notice_reserve reserves[NOTICE_RESERVES]; // outermost first
  struct notice_cards placed;
  struct notice_use uses[NOTICE_CARDS];
};

enum launcher_state { LAUNCHER_WAITING, LAUNCHER_RUNNING, LAUNCHER_LEAVING };
enum launcher_priority { PRIORITY_LOW = -1, PRIORITY_NORMAL, PRIORITY_HIGH };

struct notice_ancestor {
  uint64_t group;
  memory_limit limit; // zero if it has none
};

// An ancestor's limit on one card, where that differs.
struct notice_exception {
  uint32_t ancestor, card; // places in `ancestors` and `allowed`
  memory_limit limit;
};

struct launcher_notice {
  uint32_t state;
  int32_t priority;
  uint32_t is_preemptible, cards_wanted;
  memory_limit size;           // of the reserve on each card; zero for none
  uint64_t group;              // of its run, which is also the id of its reserve
  uint64_t enclosing;          // the reserve that this one is carved from; or zero
  uint64_t started_ns;         // since 1970
  struct notice_cards allowed; // none stands for all
  struct notice_cards held;    // the shim keeps `size` on each of these, in any state
  uint32_t ancestor_count, exception_count;
  struct notice_ancestor ancestors[NOTICE_GROUPS]; // outermost first
  uint32_t revision;                               // raised at each change
  uint32_t is_claiming;                            // it waits only to be told that the room on `held` is still there
  uint64_t held_ns;                                // when `held` was set, since 1970
  uint64_t head_ns;                                // when it first reached the head of the queue; or zero
  struct notice_exception exceptions[NOTICE_EXCEPTIONS];
};

struct notice {
  struct notice_header header;
  union {
    struct process_notice process;
    struct launcher_notice launcher;
  };
};

// The folder: machine/folder.c

// Makes it for all users, if there is none.
bool machine_folder_make(const char *folder, struct problem *problem);

// The processes that take turns on a card link their notices into a subfolder, which is read as the folder is.
bool turns_folder_find(const char *folder, const struct uuid *card, char turns[GROUP_PATH_MAX]);

// The id of the group with this ledger. It is the same through any mount or link, and before the ledger is made.
uint64_t notice_group_id(const char *ledger);

// One's own: machine/own.c

struct own_notice {
  struct notice notice; // change it, and then call notice_write
  int fd;               // holds LIVE_LOCK; a job that is to keep the notice live must inherit it
  int owner_fd;         // holds OWNER_LOCK; close it in a forked child that does not exec
  char folder[GROUP_PATH_MAX];
};

// Fills in the header, for this process and this moment, and zeroes the rest. `folder` must fit.
void notice_begin(struct own_notice *own, const char *folder, enum notice_kind kind);

// Makes the file, and the folder if need be. Nobody sees it until it is whole and live.
bool notice_publish(struct own_notice *own, struct problem *problem);
bool notice_write(struct own_notice *own);

// Publishes it again, under the same id and with new descriptors, if it has been deleted or damaged. Call it about
// once a second.
bool notice_keep(struct own_notice *own, struct problem *problem);

// Removes it; or lets go of it, and removes it only if no job keeps it live.
void notice_withdraw(struct own_notice *own);
void notice_let_go(struct own_notice *own);

// Others': machine/read.c

// Every count in it is within its array, and every size is one that a card could have. Nothing else is vouched for.
struct seen_notice {
  struct notice notice;
  uid_t uid;
  bool has_owner; // false once only a launcher's job keeps it live
};

// False unless this is a live notice.
bool notice_read(const char *folder, uint64_t id, struct seen_notice *seen);

// Visits each live notice, and removes the dead ones that this user may. False, with errno, if the folder can't
// be listed, or a notice can't be opened for want of descriptors.
typedef void notice_visitor(const struct seen_notice *seen, void *context);
bool notices_visit(const char *folder, notice_visitor *visit, void *context);

// The same in two parts. Whether any reserve is about can be told from the first, which opens few plain notices, and
// those only to remove the dead.
bool notices_skim(const char *folder, notice_visitor *visit, void *context);
bool notices_visit_plain(const char *folder, notice_visitor *visit, void *context);

// What both sides share.

// A process that is in no reserve has a *plain* notice, and says so in its id.
static inline uint64_t plain_id(uint64_t id) { return id >> 16 | UINT64_C(0x706c) << 48; }
static inline bool is_plain_id(uint64_t id) { return id >> 48 == plain_id(0) >> 48; }

static inline uint32_t notice_bytes(enum notice_kind kind) {
  return sizeof(struct notice_header) +
         (kind == NOTICE_PROCESS ? sizeof(struct process_notice) : sizeof(struct launcher_notice));
}

uint64_t notice_checksum(const void *notice, uint32_t bytes);
