/* A stand-in for nvidia-cuda-mps-control. With -f it is the daemon; with no argument it sends the
 * line on standard input to the daemon of CUDA_MPS_PIPE_DIRECTORY.
 *
 * Its clients are the processes that have its CUDA_MPS_PIPE_DIRECTORY, and no
 * CUDA_MPS_LOG_DIRECTORY. A client faults the server by creating `fault` in that folder, which
 * lasts until no client is left, or `stuck`, which lasts.
 *
 * The daemon reads:
 *   FAKE_MPS_LOG  a file that gets `daemon PID MASK FOLDER`, `server PID` and each command but the
 *                 `get_` ones. `terminate_client` is followed by `alive` or `gone`
 *   FAKE_MPS      `refuse`: exit at once; `deaf`: ignore `quit`; `hang`: never finish terminating;
 *                 `barren`: its server ends as soon as it has been listed
 */
#define _GNU_SOURCE
#include <dirent.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *folder;
static FILE *record;
static pid_t server;

static const char *variable(const char *name, const char *otherwise) {
    return getenv(name) ? getenv(name) : otherwise;
}

static int plays(const char *part) { return strcmp(variable("FAKE_MPS", ""), part) == 0; }

static int is_client(int pid) {
    char path[64], *entry = NULL;
    size_t size = 0;
    int has_pipes = 0, has_logs = 0;
    snprintf(path, sizeof path, "/proc/%d/environ", pid);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    while (getdelim(&entry, &size, '\0', file) > 0) {
        has_pipes |= !strncmp(entry, "CUDA_MPS_PIPE_DIRECTORY=", 24) && !strcmp(entry + 24, folder);
        has_logs |= !strncmp(entry, "CUDA_MPS_LOG_DIRECTORY=", 23);
    }
    free(entry);
    fclose(file);
    return has_pipes && !has_logs;
}

/* Counts them, and lists them on `reply` unless that is -1. */
static int clients(int reply) {
    int count = 0;
    DIR *processes = opendir("/proc");
    for (struct dirent *entry; (entry = readdir(processes));) {
        if (!is_client(atoi(entry->d_name))) continue;
        count++;
        if (reply >= 0) dprintf(reply, "%s\n", entry->d_name);
    }
    closedir(processes);
    return count;
}

static void answer(const char *request, int reply) {
    int named, client;
    if (server && waitpid(server, NULL, WNOHANG) == server) server = 0;
    if (sscanf(request, "terminate_client %d %d", &named, &client) == 2) {
        fprintf(record, "%s %s\n", request, is_client(client) ? "alive" : "gone");
        while (plays("hang")) pause();
        dprintf(reply, "%d\n", named != server);
        return;
    }
    if (strncmp(request, "get_", 4)) fprintf(record, "%s\n", request);

    if (!strcmp(request, "get_server_list")) {
        if (server) dprintf(reply, "%d\n", server);
    } else if (sscanf(request, "get_client_list %d", &named) == 1 && named == server) {
        clients(reply);
    } else if (!strncmp(request, "get_server_status", 17) && plays("barren") && server) {
        kill(server, SIGKILL);
        dprintf(STDOUT_FILENO, "Failed to start : out of memory\n");
    } else if (sscanf(request, "get_server_status %d", &named) == 1 && named == server) {
        if (!clients(-1)) unlink("fault");
        dprintf(reply, access("fault", F_OK) && access("stuck", F_OK) ? "ACTIVE\n" : "FAULT\n");
    } else if (sscanf(request, "start_server -uid %d", &named) == 1 && !server) {
        if ((server = fork()) == 0) {
            for (int fd = 3; fd <= reply; fd++) close(fd);
            for (;;) pause();
        }
        fprintf(record, "server %d\n", server);
    } else if (!strcmp(request, "quit") && !plays("deaf")) {
        if (server && kill(server, SIGKILL) == 0) waitpid(server, NULL, 0);
        exit(0);
    } else {
        dprintf(reply, "Unknown command\n");
    }
}

int main(int argc, char **argv) {
    char line[4096] = "";
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int channel = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!(folder = getenv("CUDA_MPS_PIPE_DIRECTORY"))) return 1;
    snprintf(address.sun_path, sizeof address.sun_path, "%s/control", folder);

    if (argc == 1) {
        if (connect(channel, (struct sockaddr *)&address, sizeof address)) return 1;
        if (!fgets(line, sizeof line, stdin)) return 0;
        dprintf(channel, "%s", line);
        for (ssize_t count; (count = read(channel, line, sizeof line)) > 0;)
            fwrite(line, 1, (size_t)count, stdout);
        return 0;
    }

    record = fopen(variable("FAKE_MPS_LOG", "/dev/null"), "a");
    if (!record || strcmp(argv[1], "-f") || chdir(folder)) return 1;
    setlinebuf(record);
    signal(SIGPIPE, SIG_IGN);
    fprintf(record, "daemon %d %s %s\n", getpid(), variable("CUDA_VISIBLE_DEVICES", "-"), folder);
    if (plays("refuse")) return 1;
    if (bind(channel, (struct sockaddr *)&address, sizeof address) || listen(channel, 64)) return 1;
    for (int reply; (reply = accept(channel, NULL, NULL)) >= 0; close(reply)) {
        memset(line, 0, sizeof line);
        if (read(reply, line, sizeof line - 1) <= 0) continue;
        line[strcspn(line, "\n")] = '\0';
        answer(line, reply);
        dprintf(STDOUT_FILENO, "[time Control %d] UI closed\n", getpid());
    }
    return 1;
}
