#include "cmd/staged_folder.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cmd/command.h"
#include "util/mkdir.h"

#define INNER_TEMP ".muster-part" /* the same for all, so that only one can fill a folder */

enum {
    PRIVATE = 0700
};

typedef struct listing {
    struct dirent **entries;
    int count; /* negative, with errno set, if the folder cannot be read */
} listing;

static int is_content(const struct dirent *entry)
{
    return strcmp(entry->d_name, ".") != 0 && strcmp(entry->d_name, "..") != 0;
}

static listing list(const char *path)
{
    listing all = {0};
    all.count = scandir(path, &all.entries, is_content, NULL);
    return all;
}

static void listing_free(listing *all)
{
    for (int i = 0; i < all->count; i++)
        free(all->entries[i]);
    free(all->entries);
}

static void remove_all(int folder, const listing *all)
{
    for (int i = 0; i < all->count; i++)
        unlinkat(folder, all->entries[i]->d_name, 0);
}

/* Even a link that leads nowhere is there. */
static bool is_there(const char *path)
{
    char copy[PATH_MAX];
    struct stat about;
    size_t length = (size_t)snprintf(copy, sizeof copy, "%.*s", PATH_MAX - 1, path);
    while (length > 1 && copy[length - 1] == '/')
        copy[--length] = '\0';
    return lstat(copy, &about) == 0;
}

static int check_empty(const char *path, const char *except)
{
    listing all = list(path);
    int result = all.count < 0 ? command_cannot("write to", path, "", errno) : EXIT_SUCCESS;
    for (int i = 0; result == EXIT_SUCCESS && i < all.count; i++)
        if (strcmp(all.entries[i]->d_name, except) != 0)
            result = command_fail(MUSTER_ERR_INVALID,
                                  "%s is there already, and holds %s: give a new or empty folder",
                                  path, all.entries[i]->d_name);
    listing_free(&all);
    return result;
}

/* ---- The start ------------------------------------------------------------------------------- */

static int make_temp(staged_folder *self, const char *parent, const char *name)
{
    char temp[PATH_MAX];
    if (snprintf(temp, sizeof temp, "%s/%s", parent, name) >= PATH_MAX)
        return command_cannot("make", self->path, "", ENAMETOOLONG);
    if (mkdir(temp, PRIVATE) != 0)
        return command_cannot("make", temp, "", errno);
    memcpy(self->temp, temp, sizeof temp);
    self->fd = open(temp, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    return self->fd < 0 ? command_cannot("open", temp, "", errno) : EXIT_SUCCESS;
}

int staged_folder_open(staged_folder *self)
{
    char copy[PATH_MAX], name[PATH_MAX];
    if (!*self->path)
        return command_fail(MUSTER_ERR_INVALID, "the folder's name is empty");
    if (snprintf(copy, sizeof copy, "%s", self->path) >= PATH_MAX)
        return command_cannot("make", self->path, "", ENAMETOOLONG);
    snprintf(name, sizeof name, "%s.part-%d", basename(copy), getpid());
    const char *parent = dirname(copy);
    int failure = mst_mkdirs(parent, PRIVATE);
    if (failure)
        return command_cannot("make", parent, "", failure);
    if (is_there(self->path))
        return check_empty(self->path, "") || make_temp(self, self->path, INNER_TEMP);
    return make_temp(self, parent, name);
}

/* ---- The end --------------------------------------------------------------------------------- */

/* Returns 0 or an errno. Some file systems cannot sync a folder. */
static int sync_folder(int fd)
{
    return fsync(fd) == 0 || errno == EINVAL ? 0 : errno;
}

/* Those that match the pattern, or those that do not. Returns 0 or an errno. */
static int move_some(int from, int to, const listing *all, const char *pattern, bool matching)
{
    for (int i = 0; i < all->count; i++) {
        const char *name = all->entries[i]->d_name;
        if ((fnmatch(pattern, name, 0) == 0) == matching && renameat(from, name, to, name) != 0)
            return errno;
    }
    return sync_folder(to);
}

static int move_files(const staged_folder *self, const char *last)
{
    int to = open(self->path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (to < 0)
        return command_cannot("open", self->path, "", errno);
    listing all = list(self->temp);
    int failure = all.count < 0 ? errno : move_some(self->fd, to, &all, last, false);
    if (failure || (failure = move_some(self->fd, to, &all, last, true)))
        remove_all(to, &all);
    listing_free(&all);
    close(to);
    return failure ? command_cannot("write to", self->path, "", failure) : EXIT_SUCCESS;
}

static int move_folder(staged_folder *self)
{
    if (sync_folder(self->fd) || rename(self->temp, self->path) != 0)
        return command_cannot("make", self->path, "", errno);
    int parent = openat(self->fd, "..", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (parent >= 0) {
        sync_folder(parent);
        close(parent);
    }
    close(self->fd);
    *self->temp = '\0';
    return EXIT_SUCCESS;
}

int staged_folder_publish(staged_folder *self, const char *last)
{
    if (is_there(self->path))
        return check_empty(self->path, INNER_TEMP) || move_files(self, last);
    return move_folder(self);
}

void staged_folder_close(staged_folder *self)
{
    if (!*self->temp)
        return;
    listing all = list(self->temp);
    remove_all(self->fd, &all);
    listing_free(&all);
    if (self->fd >= 0)
        close(self->fd);
    rmdir(self->temp);
}
