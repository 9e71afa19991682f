#include "store/fs/file_actions.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mem/disk/engine.h"
#include "util/hash.h"

enum {
    LEAST_READ = 256 << 10 /* bytes, where pieces are small */
};

/* Each returns 0 or an errno, and may change `path`. */
typedef int action_fn(const mst_file_root *root, mst_file_request *request, char *path);

static int join(char path[PATH_MAX], const mst_file_root *root, const char *name)
{
    return snprintf(path, PATH_MAX, "%s/%s", root->path, name) < PATH_MAX ? 0 : ENAMETOOLONG;
}

/* NFS reports a failed write when the file is closed. */
static int close_after(int fd, int failure)
{
    return close(fd) == 0 || failure ? failure : errno;
}

/* ---- Reading --------------------------------------------------------------------------------- */

static int read_more(int fd, mst_file_request *request, uint64_t bytes)
{
    struct iovec run = {request->base.data + request->moved, bytes};
    mst_file_io io = {fd, .offset = request->offset + request->moved, .bytes = bytes, .runs = &run,
                      .run_count = 1};
    mst_file_io_run(&io);
    request->moved += io.moved;
    return io.failure;
}

static int read_pieces(int fd, mst_file_request *request)
{
    uint64_t done = 0, all = request->base.room;
    for (uint64_t *piece = request->pieces; done < all; piece++) {
        uint64_t bytes = *piece, end = MST_MIN(done + MST_MAX(bytes, LEAST_READ), all);
        int failure =
            done + bytes > request->moved ? read_more(fd, request, end - request->moved) : 0;
        if (failure)
            return failure;
        *piece = mst_hash(request->base.data + done, bytes, 0);
        done += bytes;
    }
    request->hashed = true;
    return 0;
}

static int read_range(const mst_file_root *root, mst_file_request *request, char *path)
{
    (void)root;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return errno;
    struct stat about;
    if (fstat(fd, &about) != 0)
        return close_after(fd, errno);
    if (!S_ISREG(about.st_mode))
        return close_after(fd, ENOENT);
    uint64_t size = request->base.size = (uint64_t)about.st_size;
    uint64_t left = size - MST_MIN(size, request->offset);
    int failure = request->pieces ? read_pieces(fd, request)
                                  : read_more(fd, request, MST_MIN(request->base.room, left));
    if (failure == MST_SHORT_READ)
        request->base.size = MST_MIN(size, request->offset + request->moved);
    return close_after(fd, failure == MST_SHORT_READ ? 0 : failure);
}

static bool is_link(int folder, const char *path)
{
    struct stat about;
    return fstatat(folder, path, &about, AT_SYMLINK_NOFOLLOW) == 0 && S_ISLNK(about.st_mode);
}

/* Links to files are followed, since those of a Hugging Face cache are links. A link to a folder,
 * such as "latest", is left out: it would pass for a second checkpoint, and be pruned as one. */
static void list_entry(DIR *folder, const struct dirent *found, mst_buffer *listing)
{
    struct stat about = {.st_mode = S_IFDIR};
    if (!strcmp(found->d_name, ".") || !strcmp(found->d_name, "..") ||
        (found->d_type != DT_DIR && fstatat(dirfd(folder), found->d_name, &about, 0) != 0))
        return;
    if (S_ISDIR(about.st_mode) &&
        (found->d_type == DT_DIR || !is_link(dirfd(folder), found->d_name)))
        mst_put_file_entry(listing, &(mst_file_entry){found->d_name, .folder = true});
    else if (S_ISREG(about.st_mode))
        mst_put_file_entry(listing,
                           &(mst_file_entry){found->d_name, .bytes = (uint64_t)about.st_size,
                                             .changed_ns = mst_time_of(about.st_mtim)});
}

static int list_folder(const mst_file_root *root, mst_file_request *request, char *path)
{
    (void)root;
    DIR *folder = opendir(path);
    if (!folder)
        return errno == ENOENT || errno == ENOTDIR ? 0 : errno;
    for (const struct dirent *found; errno = 0, (found = readdir(folder));)
        list_entry(folder, found, &request->base.listing);
    int failure = errno;
    closedir(folder);
    return failure;
}

/* ---- Syncing --------------------------------------------------------------------------------- */

/* Some file systems cannot sync a folder. */
static int sync_parent(const mst_file_root *root, char *path)
{
    *strrchr(path, '/') = '\0';
    if (!root->syncs)
        return 0;
    int fd = open(*path ? path : "/", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0)
        return errno;
    return close_after(fd, fsync(fd) == 0 || errno == EINVAL ? 0 : errno);
}

/* The folders above the store may be new too, but may also be closed to us. */
static int sync_parents(const mst_file_root *root, char *path)
{
    for (int failure; *path;)
        if ((failure = sync_parent(root, path)) && strlen(path) >= strlen(root->path))
            return failure;
    return 0;
}

static int sync_and_close(const mst_file_root *root, int fd, int failure)
{
    return close_after(fd, failure || !root->syncs || fsync(fd) == 0 ? failure : errno);
}

/* ---- Writing --------------------------------------------------------------------------------- */

static int write_runs(int fd, const mst_file_request *request)
{
    mst_file_io io = {fd, .writes = true, .offset = request->offset};
    for (size_t done = 0; done < request->run_count && !io.failure; done += io.run_count) {
        io.offset += io.bytes;
        io.runs = request->runs + done;
        io.run_count = MST_MIN(request->run_count - done, IOV_MAX);
        io.bytes = io.moved = 0;
        for (size_t i = 0; i < io.run_count; i++)
            io.bytes += io.runs[i].iov_len;
        mst_file_io_run(&io);
    }
    return io.failure;
}

/* Whoever may use the root may use all of the store, whatever the umask. */
static int create(const mst_file_root *root, const char *path)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC | O_NOFOLLOW, root->file_mode);
    if (fd >= 0)
        fchmod(fd, root->file_mode);
    return fd;
}

static int make_folders(const mst_file_root *root, char *path)
{
    int failure = 0;
    for (char *slash = path + strlen(root->path); !failure && (slash = strchr(slash + 1, '/'));) {
        struct stat about;
        *slash = '\0';
        if (mkdir(path, root->folder_mode) != 0)
            failure = errno == EEXIST ? 0 : errno;
        else if (stat(path, &about) == 0)
            chmod(path, root->folder_mode | (about.st_mode & S_ISGID));
        *slash = '/';
    }
    return failure;
}

/* Another process may remove a folder while it is empty. */
static int mark(const mst_file_root *root, mst_file_request *request, char *path)
{
    (void)request;
    int failure = ENOENT;
    for (int tries = 0; failure == ENOENT && tries < 8; tries++) {
        if ((failure = make_folders(root, path)))
            continue;
        int fd = create(root, path);
        failure = fd < 0 ? errno : close_after(fd, futimens(fd, NULL) == 0 ? 0 : errno);
    }
    return failure;
}

static int write_file(const mst_file_root *root, mst_file_request *request, char *path)
{
    int fd = create(root, path);
    int failure = fd < 0 ? errno : sync_and_close(root, fd, write_runs(fd, request));
    return failure ? failure : sync_parent(root, path);
}

/* The folders on the way to the temp file are on the disk before the file has its name. */
static int replace(const mst_file_root *root, mst_file_request *request, char *path)
{
    char temp[PATH_MAX];
    int failure;
    if ((failure = join(temp, root, request->temp)) ||
        (failure = write_file(root, request, temp)) || (failure = sync_parents(root, temp)))
        return failure;
    if (request->base.abandoned) /* a later save may have the name by now */
        return ECANCELED;
    join(temp, root, request->temp);
    if (rename(temp, path) == 0)
        return sync_parent(root, path);
    if (errno != ENOENT)
        return errno;
    mst_store_request_fail(&request->base, MUSTER_ERR_BUSY, "another writer has removed %s", temp);
    return 0;
}

/* A full disk shows at once, and parts that come in any order lie side by side. */
static int begin(const mst_file_root *root, mst_file_request *request, char *path)
{
    int fd = create(root, path);
    if (fd < 0)
        return errno;
    bool fits = fallocate(fd, 0, 0, (off_t)request->offset) == 0 || errno == EOPNOTSUPP;
    return close_after(fd, fits ? 0 : errno);
}

/* Each part goes to the disk at once. So the disk is busy from the start, dirty pages stay few, and
 * the last sync is short. */
static int write_part(const mst_file_root *root, mst_file_request *request, char *path)
{
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    if (fd < 0)
        return errno;
    int failure = write_runs(fd, request);
    if (!failure && root->syncs &&
        sync_file_range(fd, (off_t)request->offset, (off_t)request->base.room,
                        SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER) != 0)
        failure = errno == ENOSYS || errno == EINVAL ? 0 : errno;
    return close_after(fd, failure);
}

static int complete(const mst_file_root *root, mst_file_request *request, char *path)
{
    (void)request;
    int fd = open(path, O_WRONLY | O_CLOEXEC | O_NOFOLLOW);
    int failure = fd < 0 ? errno : sync_and_close(root, fd, 0);
    return failure ? failure : sync_parent(root, path);
}

static int remove_file(const mst_file_root *root, mst_file_request *request, char *path)
{
    if (unlink(path) != 0)
        return errno == ENOENT ? 0 : errno;
    return request->action == MST_FILE_RETRACT ? sync_parent(root, path) : 0;
}

static int remove_folder(const mst_file_root *root, mst_file_request *request, char *path)
{
    (void)root, (void)request;
    return rmdir(path) == 0 || errno == ENOENT || errno == ENOTEMPTY || errno == EEXIST ||
                   errno == ENOTDIR
               ? 0
               : errno;
}

/* A save starts with a mark, and a removal with a retraction. */
static bool refuses_link(const mst_file_root *root, mst_file_request *request, char *path)
{
    bool starts_change = request->action == MST_FILE_MARK || request->action == MST_FILE_RETRACT;
    char *slash = starts_change ? strchr(path + strlen(root->path) + 1, '/') : NULL;
    if (!slash)
        return false;
    *slash = '\0';
    bool linked = is_link(AT_FDCWD, path);
    if (linked)
        mst_store_request_fail(&request->base, MUSTER_ERR_INVALID,
                               "%s is a link, so it can be loaded but not changed: remove the link "
                               "itself, or name its target",
                               path);
    *slash = '/';
    return linked;
}

void mst_file_action_run(const mst_file_root *root, mst_file_request *request)
{
    static const struct {
        action_fn *run;
        const char *verb;
    } actions[] = {
        [MST_FILE_READ] = {read_range, "read"},      [MST_FILE_LIST] = {list_folder, "list"},
        [MST_FILE_MARK] = {mark, "write"},           [MST_FILE_WRITE] = {write_file, "write"},
        [MST_FILE_REPLACE] = {replace, "write"},     [MST_FILE_BEGIN] = {begin, "write"},
        [MST_FILE_PART] = {write_part, "write"},     [MST_FILE_COMPLETE] = {complete, "sync"},
        [MST_FILE_REMOVE] = {remove_file, "remove"}, [MST_FILE_RETRACT] = {remove_file, "remove"},
        [MST_FILE_RMDIR] = {remove_folder, "remove"}};
    char path[PATH_MAX];
    int failure = join(path, root, request->path);
    if (!failure && refuses_link(root, request, path))
        return;
    if (!failure)
        failure = actions[request->action].run(root, request, path);
    /* On NFS, a manifest goes stale when another host replaces it. */
    bool rereads = request->action == MST_FILE_READ && !request->pieces;
    for (int tries = 0; rereads && failure == ESTALE && tries < 3; tries++) {
        request->moved = 0;
        failure = read_range(root, request, path);
    }
    if (request->action == MST_FILE_READ &&
        (failure == ENOENT || failure == ENOTDIR || (failure == ESTALE && !rereads)))
        request->base.status = MUSTER_ERR_NOT_FOUND;
    else if (failure)
        mst_store_request_fail(&request->base, mst_status_of_errno(failure), "cannot %s %s/%s: %s",
                               actions[request->action].verb, root->path, request->path,
                               mst_strerror(failure));
}
