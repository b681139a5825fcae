/* The loops of tests/programs/race, for the rivals. It takes the same arguments, does the same work
 * on each message, and prints the nanoseconds that one took. Link it with ucx.c or ring.c. */
#define _GNU_SOURCE
#include <err.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "transport.h"

#define LINE 64
#define PING 1
#define ANSWER 1000
/* A run that hangs ends by itself after this many seconds. */
#define PATIENCE 60

enum role { SENDS = 1, RECEIVES = 2 };

struct load {
    size_t size;
    uint64_t count;
    unsigned window;
    unsigned char *outgoing[WINDOW], *incoming[WINDOW];
};

static void write_payload(unsigned char *data, size_t size, uint64_t number)
{
    for (unsigned char *last = data + size - sizeof number; data <= last; data += LINE)
        memcpy(data, &number, sizeof number);
}

static void check_payload(const unsigned char *data, size_t size, uint64_t number)
{
    uint64_t differences = 0;
    for (const unsigned char *last = data + size - sizeof number; data <= last; data += LINE) {
        uint64_t found;
        memcpy(&found, data, sizeof found);
        differences |= found ^ number;
    }
    if (differences != 0)
        errx(1, "wrong payload");
}

static void ping(const struct load *load, enum role role, uint64_t first)
{
    for (uint64_t number = first; number < first + load->count; number++) {
        if ((number % 2 == 1) == (role == SENDS)) {
            write_payload(load->outgoing[0], load->size, number);
            transport_wait(transport_send(PING, load->outgoing[0], load->size));
        } else {
            transport_wait(transport_receive(PING, load->incoming[0], load->size));
            check_payload(load->incoming[0], load->size, number);
        }
    }
}

/* A process that has both roles is `solo`, which needs no answer to each window. */
static void stream(const struct load *load, enum role role, uint64_t start)
{
    const unsigned sends = role & SENDS ? load->window : 0;
    const unsigned receives = role & RECEIVES ? load->window : 0;
    const size_t size = load->size;
    request sending[WINDOW], receiving[WINDOW];
    uint64_t answer = 0;

    for (uint64_t first = start; first < start + load->count; first += load->window) {
        for (unsigned place = 0; place < receives; place++)
            receiving[place] = transport_receive(place, load->incoming[place], size);
        for (unsigned place = 0; place < sends; place++) {
            write_payload(load->outgoing[place], size, first + place);
            sending[place] = transport_send(place, load->outgoing[place], size);
        }
        for (unsigned place = 0; place < sends; place++)
            transport_wait(sending[place]);
        for (unsigned place = 0; place < receives; place++) {
            transport_wait(receiving[place]);
            check_payload(load->incoming[place], size, first + place);
        }
        if (role == SENDS)
            transport_wait(transport_receive(ANSWER, &answer, sizeof answer));
        if (role == RECEIVES)
            transport_wait(transport_send(ANSWER, &answer, sizeof answer));
    }
}

/* Narrows this process to the first or the second of the CPUs that it may use. */
static void pin(int index)
{
    cpu_set_t allowed, chosen;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0 || CPU_COUNT(&allowed) <= index)
        errx(1, "this race needs two CPUs");
    CPU_ZERO(&chosen);
    for (int cpu = 0; CPU_COUNT(&chosen) == 0; cpu++) {
        if (CPU_ISSET(cpu, &allowed) && index-- == 0)
            CPU_SET(cpu, &chosen);
    }
    if (sched_setaffinity(0, sizeof chosen, &chosen) != 0)
        err(1, "pinning");
}

static double nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e9 * now.tv_sec + now.tv_nsec;
}

/* Runs the loop to warm up, and then against the clock. */
static double run(const char *name, struct load *load, enum role role)
{
    void (*loop)(const struct load *, enum role, uint64_t) = strcmp(name, "ping") ? stream : ping;
    for (unsigned place = 0; place < load->window; place++)
        load->outgoing[place] = calloc(load->size, 1);
    for (unsigned place = 0; place < load->window; place++) {
        load->incoming[place] = calloc(load->size, 1);
        if (!load->outgoing[place] || !load->incoming[place])
            err(1, "allocating");
    }
    loop(load, role, 1);
    double start = nanoseconds();
    loop(load, role, 1 + load->count);
    return (nanoseconds() - start) / load->count;
}

int main(int argc, char **argv)
{
    struct load load = {0};
    if (argc != 4 || (load.size = atol(argv[2])) < 8 || (load.count = atol(argv[3])) < 1)
        errx(2, "usage: %s ping|stream|solo SIZE N", argv[0]);
    load.window = load.size <= 64 << 10 ? WINDOW : 4;
    load.count += -load.count % load.window;

    int down[2], up[2], status;
    if (pipe(down) != 0 || pipe(up) != 0)
        err(1, "making pipes");
    transport_prepare();
    if (strcmp(argv[1], "solo") == 0) {
        transport_connect(1, down[0], down[1]);
        printf("%.1f\n", run(argv[1], &load, SENDS | RECEIVES));
        return 0;
    }
    pid_t follower = fork();
    if (follower < 0)
        err(1, "forking");
    alarm(PATIENCE);
    pin(follower == 0);
    if (follower == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(down[1]);
        transport_connect(0, down[0], up[1]);
        run(argv[1], &load, RECEIVES);
        /* The leader may still need this process's memory, until it closes the pipe. */
        return read(down[0], &status, 1) != 0;
    }
    transport_connect(1, up[0], down[1]);
    double each = run(argv[1], &load, SENDS);
    close(down[1]);
    if (waitpid(follower, &status, 0) < 0 || status != 0)
        errx(1, "the second process failed");
    printf("%.1f\n", each);
    return 0;
}
