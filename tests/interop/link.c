#include "link.h"

#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* A field on the socket is a byte of length, and then that many bytes. */
typedef uint8_t field[UINT8_MAX];

void fail(const char *file, int line, const char *what)
{
    fprintf(stderr, "ucx failed at %s:%d: %s\n", file, line, what);
    _exit(1);
}

ucs_status_t check(ssize_t status, const char *file, int line)
{
    if (status < 0)
        fail(file, line, ucs_status_string((ucs_status_t)status));
    return status == UCS_INPROGRESS ? UCS_INPROGRESS : UCS_OK;
}

static void read_exactly(void *bytes, size_t len)
{
    REQUIRE(len == 0 || recv(STDIN_FILENO, bytes, len, MSG_WAITALL) == (ssize_t)len);
}

/* Sends a field, and returns the length of the peer's. */
static size_t swap(const void *ours, uint8_t len, field theirs)
{
    REQUIRE(write(STDIN_FILENO, &len, 1) == 1 && write(STDIN_FILENO, ours, len) == len);
    read_exactly(&len, 1);
    read_exactly(theirs, len);
    return len;
}

static uint64_t swap_number(uint64_t number)
{
    field theirs;
    REQUIRE(swap(&number, sizeof number, theirs) == sizeof number);
    memcpy(&number, theirs, sizeof number);
    return number;
}

void link_signal(void)
{
    REQUIRE(write(STDIN_FILENO, "!", 1) == 1);
}

void link_await(void)
{
    char signal;
    read_exactly(&signal, 1);
}

void link_progress(struct link *link)
{
    if (uct_worker_progress(link->worker) == 0)
        sched_yield();
    CHECK(link->failure);
}

void link_meet(struct link *link)
{
    link_signal();
    while (poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, 0) <= 0)
        link_progress(link);
    link_await();
}

static struct handler { struct link *link; uint8_t id; } handlers[AM_IDS];

static ucs_status_t on_message(void *argument, void *data, size_t len, unsigned flags)
{
    struct handler *handler = argument;
    struct link *link = handler->link;
    uint64_t n = link->received++;
    REQUIRE(handler->id == message_id(n));
    REQUIRE(len == message_len(link->limits[RCLINK], n));
    REQUIRE(memcmp(data, link->noise + pattern_start(RCLINK, n), len) == 0);
    return UCS_OK;
}

static ucs_status_t on_error(void *link, uct_ep_h ep, ucs_status_t status)
{
    ((struct link *)link)->failure = status;
    return UCS_OK;
}

static uct_component_h find_component(const char *name)
{
    uct_component_h *components;
    unsigned count;
    CHECK(uct_query_components(&components, &count));
    for (unsigned i = 0; i < count; i++) {
        uct_component_h component = components[i];
        uct_component_attr_t attr = {.field_mask = UCT_COMPONENT_ATTR_FIELD_NAME};
        CHECK(uct_component_query(component, &attr));
        if (strcmp(attr.name, name) == 0) {
            uct_release_component_list(components);
            return component;
        }
    }
    fail(__FILE__, __LINE__, "this UCX has no InfiniBand component");
}

static void open_iface(struct link *link, uct_md_h md, const char *device)
{
    char port[64];
    snprintf(port, sizeof port, "%s:1", device);
    uct_iface_params_t params = {
        .field_mask = UCT_IFACE_PARAM_FIELD_OPEN_MODE | UCT_IFACE_PARAM_FIELD_DEVICE |
                      UCT_IFACE_PARAM_FIELD_ERR_HANDLER | UCT_IFACE_PARAM_FIELD_ERR_HANDLER_ARG,
        .open_mode = UCT_IFACE_OPEN_MODE_DEVICE,
        .mode.device = {.tl_name = "rc_verbs", .dev_name = port},
        .err_handler = on_error,
        .err_handler_arg = link,
    };
    ucs_async_context_t *async;
    uct_iface_config_t *config;
    CHECK(ucs_async_context_create(UCS_ASYNC_MODE_THREAD_MUTEX, &async));
    CHECK(uct_worker_create(async, UCS_THREAD_MODE_SINGLE, &link->worker));
    CHECK(uct_md_iface_config_read(md, "rc_verbs", NULL, NULL, &config));
    CHECK(uct_iface_open(md, link->worker, &params, config, &link->iface));
    uct_config_release(config);
    for (uint8_t id = 0; id < AM_IDS; id++) {
        handlers[id] = (struct handler){link, id};
        CHECK(uct_iface_set_am_handler(link->iface, id, on_message, &handlers[id], 0));
    }
    uct_iface_progress_enable(link->iface, UCT_PROGRESS_SEND | UCT_PROGRESS_RECV);
}

static void connect_endpoint(struct link *link)
{
    uct_iface_attr_t attr;
    uct_ep_params_t params = {.field_mask = UCT_EP_PARAM_FIELD_IFACE, .iface = link->iface};
    field ours, device, iface, endpoint;
    CHECK(uct_iface_query(link->iface, &attr));
    CHECK(uct_ep_create(&params, &link->ep));

    CHECK(uct_iface_get_device_address(link->iface, (void *)ours));
    swap(ours, attr.device_addr_len, device);
    if (attr.iface_addr_len > 0)
        CHECK(uct_iface_get_address(link->iface, (void *)ours));
    swap(ours, attr.iface_addr_len, iface);
    CHECK(uct_ep_get_address(link->ep, (void *)ours));
    swap(ours, attr.ep_addr_len, endpoint);
    REQUIRE(uct_iface_is_reachable(link->iface, (void *)device, (void *)iface));
    CHECK(uct_ep_connect_to_ep(link->ep, (void *)device, (void *)endpoint));

    link->limits[UCX] = (struct limits){attr.cap.am.max_short, attr.cap.am.max_bcopy};
    link->limits[RCLINK].max_short = swap_number(attr.cap.am.max_short);
    link->limits[RCLINK].max_segment = swap_number(attr.cap.am.max_bcopy);
}

static void share_memory(struct link *link, uct_component_h component, uct_md_h md)
{
    static _Alignas(4096) uint8_t memory[2 * AREA + NOISE];
    link->area = memory;
    link->landing = memory + AREA;
    link->noise = memory + 2 * AREA;
    make_noise(link->noise);

    uct_md_attr_t attr;
    uct_rkey_bundle_t key;
    field ours, theirs;
    CHECK(uct_md_query(md, &attr));
    CHECK(uct_md_mem_reg(md, memory, sizeof memory, UCT_MD_MEM_ACCESS_ALL, &link->memory));
    CHECK(uct_md_mkey_pack(md, link->memory, ours));
    REQUIRE(swap(ours, attr.rkey_packed_size, theirs) == attr.rkey_packed_size);
    CHECK(uct_rkey_unpack(component, theirs, &key));
    link->peer_key = key.rkey;
    link->peer_area = swap_number((uintptr_t)link->area);
}

void link_open(struct link *link, const char *device)
{
    uct_component_h component = find_component("ib");
    uct_md_config_t *config;
    uct_md_h md;
    CHECK(uct_md_config_read(component, NULL, NULL, &config));
    CHECK(uct_md_open(component, device, config, &md));
    uct_config_release(config);
    open_iface(link, md, device);
    connect_endpoint(link);
    share_memory(link, component, md);
}
