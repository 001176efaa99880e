// The folders that ledgers are in.
//
// A user's folder is closed to others, so a job of root's that changes its user could not reach its own groups. Each
// of root's ledgers therefore has a second, hard link in <folder>.links/<key>. Nobody else can list <folder>.links, and
// only the environment of root's jobs has the key.
#pragma once

#include "settings/group.h"

#define LINKS_SUFFIX ".links"
#define CHILDREN_SUFFIX ".d" // after the ledger of a group that is not one user's

// Makes the folder of a group's ledger, unless a setting gave the path, and checks whose it is.
bool group_make_folder(const struct group *group, struct problem *problem);

// Goes over to the group's link, if this process is now another user's and can't enter the folder.
void group_follow_user(struct group *group);

// Makes the folder of links if there is none, and gives the site its key.
bool site_make_key(struct site *site, struct problem *problem);

// Links a file of the user's folder, if that has a folder of links; and removes a file with its links.
void file_add_links(const char *path);
void file_remove(const char *path);

// Gives the name `draft` to a file that another user has made in the place of this path's link. False if there is none.
bool file_link_from_other_user(const char *path, const char *draft);

// Lets anyone write to a new file, or folder, who could replace it in its own folder. The folder's owner gets it, if
// root has made it in another user's folder.
void share_as_folder_is(int fd, const char *path);
