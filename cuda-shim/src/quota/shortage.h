// When it is the card that lacks room, and no limit.
#pragma once

#include "quota/process.h"

// "; held by …": the card's largest processes, whoever's they are. Empty if none is known. Without the lock.
enum { CARD_HOLDERS_TEXT = 300 };
void card_holders_describe(struct card *card, char text[CARD_HOLDERS_TEXT]);

// Leaves a line for the launcher to print once the command has ended.
void leave_closing_line(const struct problem *line);

// LOG_WARNING now and then, and else LOG_DEBUG: a program may be refused in a loop. With the lock held.
int next_refusal_level(struct process *process);
