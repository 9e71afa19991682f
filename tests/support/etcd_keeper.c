/* Keeps an etcd, and a proxy in front of its first node, for etcd.sh. It takes one order a line on
 * stdin, and answers each with a line of shell. */
#include <err.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/etcd.h"

static void export_variables(void)
{
    for (char **variable = environ; *variable; variable++) {
        if (strncmp(*variable, "MUSTER_ETCD_", 12) != 0 && strncmp(*variable, "ETCDCTL_", 8) != 0)
            continue;
        printf("export '");
        for (const char *at = *variable; *at; at++)
            printf(*at == '\'' ? "'\\%c'" : "%c", *at);
        printf("'; ");
    }
}

static void obey(etcd_cluster *cluster, proxy *front, const char *order)
{
    static const char *const modes[] = {"open\n", "cut\n", "silent\n", "deaf\n"};
    const char *space = strchr(order, ' ');
    int node = space ? (int)strtol(space, NULL, 10) : 0;
    for (proxy_mode mode = PROXY_OPEN; mode <= PROXY_DEAF; mode++)
        if (strcmp(order, modes[mode]) == 0) {
            proxy_set(front, mode);
            return;
        }
    if (strncmp(order, "kill ", 5) == 0)
        etcd_kill(cluster, node);
    else if (strncmp(order, "restart ", 8) == 0)
        etcd_restart(cluster, node);
    else
        errx(EXIT_FAILURE, "no such order: %s", order);
}

int main(int argc, char **argv)
{
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    etcd_options options = {.nodes = argc > 1 ? (int)strtol(argv[1], NULL, 10) : 1};
    etcd_cluster *cluster = etcd_start(&options);
    proxy *front = proxy_start(etcd_port(cluster, 0));
    export_variables();
    printf("etcd_proxy_url=%s\n", proxy_url(front));
    char order[BUFSIZ];
    while (fflush(stdout) == 0 && fgets(order, sizeof order, stdin) &&
           strcmp(order, "stop\n") != 0) {
        obey(cluster, front, order);
        puts(":");
    }
    proxy_stop(front);
    etcd_stop(cluster);
    return EXIT_SUCCESS;
}
