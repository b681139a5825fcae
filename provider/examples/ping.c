/* Two endpoints exchange a tagged message and its answer, through the provider.
 *
 * From the root of the repository, with libfabric's headers installed:
 *
 *     cargo build --release -p rclink-provider
 *     cc provider/examples/ping.c -o ping -lfabric
 *     FI_PROVIDER=rclink FI_PROVIDER_PATH=target/release ./ping
 *
 * Endpoints in two processes work in the same way, once each has been given the other's name. */
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(call) check(call, #call)

static long check(long status, const char *call) {
    if (status < 0) {
        fprintf(stderr, "%s: %s\n", call, fi_strerror(-status));
        exit(1);
    }
    return status;
}

/* Waits for one completion. Reading the queue is also what makes progress. */
static void wait_for_one(struct fid_cq *cq) {
    struct fi_cq_tagged_entry entry;
    struct fi_cq_err_entry error = {0};
    long status = fi_cq_sread(cq, &entry, 1, NULL, -1);
    if (status == -FI_EAVAIL && fi_cq_readerr(cq, &error, 0) == 1)
        status = -error.err;
    check(status, "an operation");
}

int main(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_TAGGED;
    hints->ep_attr->type = FI_EP_RDM;
    CHECK(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *av;
    struct fid_cq *cq;
    struct fi_av_attr av_attr = {.type = FI_AV_TABLE};
    struct fi_cq_attr cq_attr = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
    CHECK(fi_fabric(info->fabric_attr, &fabric, NULL));
    CHECK(fi_domain(fabric, info, &domain, NULL));
    CHECK(fi_av_open(domain, &av_attr, &av, NULL));
    CHECK(fi_cq_open(domain, &cq_attr, &cq, NULL));

    struct fid_ep *ep[2];
    fi_addr_t address[2];
    for (int i = 0; i < 2; i++) {
        char name[64];
        size_t len = sizeof name;
        CHECK(fi_endpoint(domain, info, &ep[i], NULL));
        CHECK(fi_ep_bind(ep[i], &av->fid, 0));
        CHECK(fi_ep_bind(ep[i], &cq->fid, FI_TRANSMIT | FI_RECV));
        CHECK(fi_enable(ep[i]));
        CHECK(fi_getname(&ep[i]->fid, name, &len));
        CHECK(fi_av_insert(av, name, 1, &address[i], 0, NULL));
    }

    /* A program with many operations under way must also retry those that give -FI_EAGAIN. */
    const char *words[] = {"ping", "pong"};
    const uint64_t tag = 42;
    for (int from = 0; from < 2; from++) {
        int to = 1 - from;
        char text[16];
        CHECK(fi_trecv(ep[to], text, sizeof text, NULL, FI_ADDR_UNSPEC, tag, 0, NULL));
        CHECK(fi_tsend(ep[from], words[from], strlen(words[from]) + 1, NULL, address[to], tag, NULL));
        wait_for_one(cq);
        wait_for_one(cq);
        printf("endpoint %d received %s\n", to, text);
    }

    struct fid *objects[] = {&ep[0]->fid, &ep[1]->fid, &cq->fid, &av->fid, &domain->fid, &fabric->fid};
    for (size_t i = 0; i < sizeof objects / sizeof *objects; i++)
        CHECK(fi_close(objects[i]));
    fi_freeinfo(info);
    fi_freeinfo(hints);
    return 0;
}
