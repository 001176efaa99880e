// The leader's parent. The kernel tells it at once when the leader is stopped, which would hold the whole queue up,
// and it has the leader go on. Waiters could learn of that only by polling.
#pragma once

#define KEEP_OPTION "--keep"
enum { LEADER_FD = 3 }; // its inbox

// Returns only in the child, which is to become the leader.
void keeper_fork(void);
