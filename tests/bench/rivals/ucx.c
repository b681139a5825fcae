/* The transport of the race on UCP's tagged messages. UCX_TLS chooses what carries them. */
#include <err.h>
#include <limits.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#include "transport.h"

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static const ucp_request_param_t defaults;

static void expect(ucs_status_t status, const char *step)
{
    if (status != UCS_OK)
        errx(1, "%s: %s", step, ucs_status_string(status));
}

void transport_prepare(void)
{
}

void transport_connect(int is_leader, int reading, int writing)
{
    (void)is_leader;
    ucp_context_h context;
    ucp_params_t features = {.field_mask = UCP_PARAM_FIELD_FEATURES, .features = UCP_FEATURE_TAG};
    expect(ucp_init(&features, NULL, &context), "opening UCP");
    ucp_worker_params_t threads = {
        .field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
        .thread_mode = UCS_THREAD_MODE_SINGLE,
    };
    expect(ucp_worker_create(context, &threads, &worker), "creating a worker");

    /* A pipe moves up to PIPE_BUF bytes in one piece. */
    char remote[PIPE_BUF];
    ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    expect(ucp_worker_query(worker, &own), "getting the address");
    if (own.address_length > sizeof remote || write(writing, own.address, own.address_length) < 0 ||
        read(reading, remote, sizeof remote) <= 0)
        errx(1, "the addresses were not exchanged");
    ucp_ep_params_t peer = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS,
        .address = (const ucp_address_t *)remote,
    };
    expect(ucp_ep_create(worker, &peer, &endpoint), "connecting");
}

request transport_send(uint64_t tag, const void *data, size_t len)
{
    return ucp_tag_send_nbx(endpoint, data, len, tag, &defaults);
}

request transport_receive(uint64_t tag, void *room, size_t len)
{
    return ucp_tag_recv_nbx(worker, room, len, tag, UINT64_MAX, &defaults);
}

void transport_wait(request started)
{
    if (started == NULL)
        return;
    if (UCS_PTR_IS_ERR(started))
        expect(UCS_PTR_STATUS(started), "starting a request");
    ucs_status_t status = ucp_request_check_status(started);
    for (; status == UCS_INPROGRESS; status = ucp_request_check_status(started))
        ucp_worker_progress(worker);
    expect(status, "a request");
    ucp_request_free(started);
}
